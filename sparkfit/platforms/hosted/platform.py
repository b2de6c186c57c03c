"""A platform that takes a job as a request. The bundle has that, and submit.sh, which sends it."""

import hashlib
import json
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, cast

from sparkfit._version import __version__
from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding, listed
from sparkfit.base.options import OptionSet, option
from sparkfit.base.units import MIB
from sparkfit.hardware.model import Node
from sparkfit.jobs.custom.job import SCRIPT
from sparkfit.launch.bundle import CODE
from sparkfit.platforms.charges import Charges
from sparkfit.platforms.hosted.answers import Ask, Form
from sparkfit.platforms.hosted.table import Release, Table, table_of
from sparkfit.platforms.platform import Platform
from sparkfit.sizing.job import Files, Template
from sparkfit.sizing.plan import Hosting, Plan
from sparkfit.spark import Conf, Containers, keys
from sparkfit.spark.options import SPARK
from sparkfit.spark.site import WorkerSize
from sparkfit.storage.kept_logs import LOG_SETTINGS, RUNS
from sparkfit.storage.locations import cloud_of, is_inside, split_url

if TYPE_CHECKING:
    from sparkfit.configs.dialect import Dialect

Request = dict[str, Any]
SUBMIT, STAGE = "submit.sh", "stage.sh"
EVENT_LOGS = "spark.eventLog.dir"
# Each store's own client, as it copies a file there.
_COPY = {"s3": "aws s3 cp --only-show-errors", "gs": "gcloud storage cp --no-user-output-enabled"}


@dataclass(frozen=True, kw_only=True)
class HostedOptions(OptionSet):
    release: str | None = option(SPARK, "NAME", "The platform's release, as in emr-7.13.0.")
    staging: str | None = option(
        SPARK, "URL", "Where submit.sh puts the job's code, and Spark its event logs."
    )


@dataclass(frozen=True)
class Submitted:
    """The job as a request names it."""

    script: str
    arguments: list[str]
    py_files: list[str]
    archives: list[str]
    conf: dict[str, str]  # without those two lists


def hosting_of(plan: Plan) -> Hosting:
    assert plan.hosting
    return plan.hosting


class Hosted(Platform):
    entry, runner = SUBMIT, "sparkfit.platforms.hosted.answers"
    installs_libraries = True
    wait_seconds = 1200  # An executor may first need a new machine.
    for_secrets: ClassVar[str] = "Have the job fetch it with its role, from a secret manager."

    @property
    def table(self) -> Table:
        return table_of(self.name)

    @property
    def charges(self) -> Charges:
        return self.table.charges

    @property
    def types(self) -> list[str]:
        return self.table.types

    @property
    def releases(self) -> dict[str, Release]:
        return self.table.releases

    @property
    def request_file(self) -> str:
        return f"{self.name}/request.json"

    @property
    def dialect(self) -> "Dialect":
        """Its reader, which planning must not wait for."""
        reader = import_module(f"{type(self).__module__.rpartition('.')[0]}.reader")
        return cast("Dialect", reader.DIALECT)

    @property
    def worker_sizes(self) -> tuple[WorkerSize, ...]:
        """Those of its workers, if it is serverless."""
        return ()

    def containers(self, node: Node) -> Containers:
        """What it grants of a machine that offers this much."""
        return Containers(MIB, sizes=self.worker_sizes)

    # Planning.

    def staging(self, url: str | None) -> str | None:
        """--staging, as the platform and its client both take it."""
        if url is None:
            return None
        stores = [cloud for cloud in self.table.clouds if cloud in _COPY]
        if cloud_of(url) not in stores:
            forms = " or ".join(f"{cloud}://BUCKET/PATH" for cloud in stores)
            raise UsageError(f"--staging is {url}. For {self.table.title}, give {forms}.")
        return plain_folder("/".join(split_url(url)))

    def finish(self, plan: Plan) -> Plan:
        """Other code gets another folder, so that staging it changes nothing for a running job."""
        hosting, job = hosting_of(plan), plan.job
        same = (__version__, self.name, hosting.release, plan.stack, plan.hardware.nodes[0].arch)
        code = ascii((*same, job, plan.paths, plan.stages, job.own_files(plan.paths)))
        digest = hashlib.sha256(code.encode()).hexdigest()[:12]
        return replace(plan, master=None, hosting=replace(hosting, digest=digest))

    def check(self, plan: Plan, conf: Conf) -> Iterator[Finding]:
        if secrets := tuple(plan.secrets):
            message = f"Whoever can list the platform's jobs would see {listed(secrets)}."
            yield Finding.error("secret-exposed", message, self.for_secrets, secrets)
        for key in keys.SENT_FILES:
            if here := [each for each in conf.entries(key) if not re.match(r"/|\w+:", each)]:
                message = f"{key} names {here[0]}, which only this machine has."
                fix = "Give its URL in the store. For Python's modules, use --py-files."
                yield Finding.error("cannot-run", message, fix, (key,))
        staging = hosting_of(plan).staging
        for role, path in (("input", plan.paths.input), ("output", plan.paths.output)):
            if staging and path and is_inside(staging, path):
                message = f"--staging would add files to the {role}, {path}."
                yield Finding.error("paths-conflict", message, "Name a folder outside it.")

    def can_reach(self) -> bool:
        return False

    def no_cluster(self, plan: Plan) -> str:
        steps = f"`sparkfit generate`, then the bundle's {SUBMIT}"
        return f"A plan for {self.table.title} is sent there as a request: {steps}."

    # The request.

    @abstractmethod
    def body(self, plan: Plan, job: Submitted) -> Request: ...

    @abstractmethod
    def code_folder(self, plan: Plan) -> str:
        """Where the job finds the bundle's files."""

    def request(self, plan: Plan) -> Request:
        if not (plan.job.modules or plan.paths.script):
            message = "A request names the job's program. Give that with --script, and any modules"
            message += " of your own with --py-files."
            try:
                self.code_folder(plan)
            except UsageError as error:  # One more try then mends all that is missing.
                message += f" {error}"
            raise UsageError(message)
        return self.body(plan, self.submitted(plan))

    def submitted(self, plan: Plan) -> Submitted:
        folder, conf = self.code_folder(plan), plan.spark_conf()
        conf = self.log_settings(plan) | conf
        paths = self.paths(plan, Conf(conf))
        py_files, archives = Conf(conf).entries(keys.PY_FILES), Conf(conf).entries(keys.ARCHIVES)
        conf.pop(keys.PY_FILES, None)
        conf.pop(keys.ARCHIVES, None)
        py_files += [f"{folder}/{name}" for name in code_files(plan)]
        arguments = [paths.input, paths.output] if paths.input and paths.output else []
        return Submitted(f"{folder}/{SCRIPT}", arguments, py_files, archives, conf)

    def log_folder(self, plan: Plan) -> str | None:
        """Where the event logs go, unless the user has said whether or where to log."""
        staging, conf = hosting_of(plan).staging, plan.spark_conf()
        is_chosen = EVENT_LOGS in conf or "spark.eventLog.enabled" in conf
        return f"{staging}/{RUNS}" if staging and not is_chosen else None

    def log_settings(self, plan: Plan) -> dict[str, str]:
        """Spark fails unless that folder exists, so only a request has these, and no plan."""
        return LOG_SETTINGS | {EVENT_LOGS: folder} if (folder := self.log_folder(plan)) else {}

    def asks(self, plan: Plan) -> list[Ask]:
        return self.table.asks

    def form(self, plan: Plan) -> Form:
        store, script = hosting_of(plan).store, f"/{hosting_of(plan).digest}/{SCRIPT}"
        return Form(self.asks(plan), self.table.arguments, script, plan.job.shares_folders, store)

    # The bundle.

    def orders(self, plan: Plan) -> dict[str, Any]:
        return {"file": self.request_file, **asdict(self.form(plan))}

    def staged(self, plan: Plan) -> list[str]:
        """The bundle's files that stage.sh copies to the code's folder."""
        return []

    def stage_values(self, plan: Plan) -> dict[str, Any]:
        """What the platform's own part of stage.sh is told."""
        return {"copy": _COPY.get(cloud_of(hosting_of(plan).staging) or "")}

    def files(self, plan: Plan, template: Template) -> Files:
        request = json.dumps(self.request(plan), indent=2)
        values = {"asks": self.asks(plan), "hosting": hosting_of(plan), "staged": self.staged(plan)}
        logs = self.log_folder(plan) if EVENT_LOGS in self.log_settings(plan) else None
        values |= {"folder": self.code_folder(plan), "logs": logs}
        scripts = {
            name: template(f"hosted/{name}.j2", **values, **self.stage_values(plan))
            for name in (SUBMIT, STAGE)
        }
        return scripts | {self.request_file: f"{request}\n".encode()}

    def explain(self, plan: Plan) -> dict[str, str]:
        why = "The event logs go here, where `sparkfit tune` and --from-run can read them."
        return {folder: why} if (folder := self.log_folder(plan)) else {}

    def how_to_start(self, plan: Plan, folder: str) -> str:
        needed = [ask.variable for ask in self.form(plan).unanswered(self.request(plan), {})]
        command = f"{folder}/{SUBMIT} {plan.job.arguments(self.paths(plan, Conf({})))}".rstrip()
        return f"set {listed(needed)}, and run {command}" if needed else command


def code_files(plan: Plan) -> list[str]:
    """The bundle's archives that go on Python's path."""
    return [CODE] if plan.job.modules else list(plan.job.spark_files.values())


def plain_folder(url: str) -> str:
    """Spark splits its lists at commas and #, and some clients take brackets for a pattern."""
    if odd := re.search(r"[^\w./:=-]", url, re.ASCII):
        raise UsageError(f"--staging holds {odd[0]!r}. Use only letters, digits and . _ - = /.")
    return url.rstrip("/")


def as_options(job: Submitted, conf: Mapping[str, str]) -> Iterable[str]:
    """The job's files and these settings, as options of spark-submit."""
    for flag, entries in (("--py-files", job.py_files), ("--archives", job.archives)):
        if entries:
            yield from (flag, ",".join(entries))
    for key, value in conf.items():
        yield from ("--conf", f"{key}={value}")
