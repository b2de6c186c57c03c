"""Reads conf files and scripts into the settings that each job would get."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from sparkfit.checks.sources.spark_submit import Launch, read_submit, read_worker, stray_finding
from sparkfit.errors import UsageError
from sparkfit.files import read_text
from sparkfit.findings import Finding
from sparkfit.shell.expansion import BASH_FAILS
from sparkfit.shell.interpreter import Trace, find_given, trace
from sparkfit.shell.text import cause_of, fill, gap, is_known, shorten
from sparkfit.spark.properties import parse_properties

UNRESOLVED = "<unresolved>"

_NVIDIA_KEYS = {
    "TOTAL_CORES": ("spark.cores.max", ""),
    "NUM_EXECUTOR_CORES": ("spark.executor.cores", ""),
    "DRIVER_MEMORY": ("spark.driver.memory", "G"),
    "EXECUTOR_MEMORY": ("spark.executor.memory", "G"),
}
_NVIDIA_VARIABLES = {*_NVIDIA_KEYS, "NUM_EXECUTORS", "TOTAL_MEMORY"}
# Documented: SparkSubmitArguments and the launcher fall back on these.
_ENVIRONMENT_KEYS = {
    "MASTER": "spark.master",
    "DEPLOY_MODE": "spark.submit.deployMode",
    "SPARK_DRIVER_MEMORY": "spark.driver.memory",
    "SPARK_EXECUTOR_CORES": "spark.executor.cores",
    "SPARK_EXECUTOR_MEMORY": "spark.executor.memory",
}
_WORKER_VARIABLES = (
    "SPARK_WORKER_CORES",
    "SPARK_WORKER_MEMORY",
    "SPARK_WORKER_INSTANCES",
    "SPARK_WORKER_OPTS",
    "SPARK_LOCAL_DIRS",
    "CUDA_VISIBLE_DEVICES",
)
_TRIMMED = "".join(map(chr, range(33))).replace("\r", "").replace("\n", "")  # as Spark trims


@dataclass(frozen=True)
class Submission:
    """One job's effective settings.

    `unresolved` has the keys, and the variables that matter to Spark, whose values are unknown.
    They are left out of `conf` and `environment`, except that a master keeps the start that tells
    its manager: `spark://` counts as resolved, and `local[` does not. In `application` and
    `arguments`, UNRESOLVED stands for what is unknown.
    """

    origin: str
    conf: dict[str, str]
    application: str | None = None
    arguments: tuple[str, ...] = ()
    unresolved: frozenset[str] = frozenset()
    environment: dict[str, str] = field(default_factory=dict)
    nvidia_style: bool = False  # NVIDIA's variables alone: its run script adds the rest
    incomplete: bool = False  # it has options or a conf file that could not be seen


@dataclass(frozen=True)
class Configs:
    submissions: tuple[Submission, ...]
    findings: tuple[Finding, ...]
    variables: dict[str, str]


def read_configs(paths: Sequence[Path]) -> Configs:
    """What `paths` would submit to Spark. They are read as text, in any order."""
    unique = {path.absolute(): path for path in paths}
    texts = {unique[path]: read_text(unique[path]) for path in sorted(unique)}
    scripts = {path: text for path, text in texts.items() if _is_script(path, text)}
    traces = {path: trace(path, scripts) for path in scripts}
    used = {path for each in traces.values() for path in each.used}
    roots = {path: each for path, each in traces.items() if path not in used}

    reader = _Reader({path: text for path, text in texts.items() if path not in scripts})
    submissions = reader.read(roots)
    if not submissions:
        raise _nothing_to_check(texts, reader.findings)
    variables = {name: text for each in roots.values() for name, text in each.variables.items()}
    return Configs(submissions, tuple(dict.fromkeys(reader.findings)), _known(variables))


def read_conf(path: Path) -> tuple[dict[str, str], list[Finding]]:
    """One properties file's `spark.` settings, and findings on the keys that Spark would drop."""
    reader = _Reader({path: read_text(path)})
    return reader.confs[path], reader.findings


class _Reader:
    def __init__(self, conf_texts: Mapping[Path, str]) -> None:
        self.findings: list[Finding] = []
        self.confs = {path: self.conf_file(path, text) for path, text in conf_texts.items()}
        self.applied: set[Path] = set()
        self.spark_env: dict[str, str] = {}
        self.unknowns: dict[str, dict[str, str]] = {}  # cause: {setting: first origin}

    def read(self, scripts: Mapping[Path, Trace]) -> tuple[Submission, ...]:
        jobs: list[tuple[Path, Launch, bool]] = []
        settings_only: list[Path] = []
        for path, script in scripts.items():
            found = [(path, launch, False) for launch in self.launches(path, script)]
            if not found and len(_NVIDIA_VARIABLES & set(script.variables)) > 1:
                found = [(path, _nvidia_launch(path, script.variables), True)]
            jobs += found
            if not found:
                self.spark_env |= self.environment_file(path, script)
                settings_only.append(path)
        submissions = [
            replace(self.resolve(path, launch), nvidia_style=nvidia_style)
            for path, launch, nvidia_style in jobs
        ]
        alone = [path for path in self.confs if path not in self.applied]
        job_confs = [path for path in alone if not _only_worker(self.confs[path])]
        for path in job_confs or ([] if jobs else alone):
            launch = Launch(f"{path}:1", {}, dict(self.confs[path]), loads_defaults=False)
            submissions.append(self.resolve(path, launch))
        if not submissions and settings_only:
            submissions.append(self.resolve(settings_only[0], Launch(f"{settings_only[0]}:1", {})))
        self.findings += [_unresolved(cause, where) for cause, where in self.unknowns.items()]
        return tuple(submissions)

    def conf_file(self, path: Path, text: str) -> dict[str, str]:
        try:
            conf = {key: value.strip(_TRIMMED) for key, value in parse_properties(text).items()}
        except UsageError as error:
            raise UsageError(f"{path}, {error}") from None
        conf = {key.replace("\0", ""): value.replace("\0", "") for key, value in conf.items()}
        return self.spark_keys(str(path), conf)

    def spark_keys(self, origin: str, conf: Mapping[str, str]) -> dict[str, str]:
        for key in conf:
            if not key.startswith("spark."):
                self.findings.append(_ignored_key(origin, key))
        return {key: value for key, value in conf.items() if key.startswith("spark.")}

    def launches(self, path: Path, script: Trace) -> Iterator[Launch]:
        worker = Launch("", {})
        for command in script.commands:
            if launch := read_submit(command):
                launch.environment |= _worker_variables(worker.environment)
                for file in worker.properties_files:
                    launch.conf |= _worker_keys(self.given_conf(file, path) or {})
                yield launch
            elif started := read_worker(command):
                worker = started
            elif finding := stray_finding(command):
                self.findings.append(finding)

    def environment_file(self, path: Path, script: Trace) -> dict[str, str]:
        """The variables of a spark-env.sh, or of a script that only starts a worker."""
        variables = dict(script.variables)
        for worker in filter(None, map(read_worker, script.commands)):
            variables |= worker.environment
        if not variables.keys() & {*_ENVIRONMENT_KEYS, *_WORKER_VARIABLES}:
            raise _nothing_to_check([path], self.findings)
        return variables

    def given_conf(self, reference: str, script: Path) -> dict[str, str] | None:
        if path := find_given(reference, script, self.confs):
            self.applied.add(path)
        return self.confs[path] if path else None

    def resolve(self, path: Path, launch: Launch) -> Submission:
        environment = launch.environment | self.spark_env  # Spark sources spark-env.sh last
        conf = {key: environment[n] for n, key in _ENVIRONMENT_KEYS.items() if environment.get(n)}
        for other in self.confs.values():
            if _only_worker(other):
                conf |= other
        if path not in self.confs:
            defaults = self.given_conf("spark-defaults.conf", path) or {}
            conf |= defaults if launch.loads_defaults else _worker_keys(defaults)
        unseen = list(launch.unseen)
        for file in launch.properties_files:
            if (properties := self.given_conf(file, path)) is None:
                unseen.append(gap(f"the properties file {fill(file, '...')} was not given"))
            conf |= properties or {}
        conf |= self.spark_keys(launch.origin, launch.conf)
        conf |= _worker_options(environment.get("SPARK_WORKER_OPTS", ""))

        master = conf.get("spark.master", "")
        manager = master.partition("\0")[0]
        if "://" in manager:  # the rest is only an address
            conf["spark.master"] = manager
        unknown = {
            name: text
            for name, text in (conf | _worker_variables(environment)).items()
            if not is_known(text)
        }
        for name, text in [*unknown.items(), *(("other settings", text) for text in unseen)]:
            self.unknowns.setdefault(cause_of(text), {}).setdefault(name, launch.origin)
        if manager.startswith("local"):
            conf["spark.master"] = manager
        self.findings += launch.findings
        return Submission(
            launch.origin,
            _known(conf),
            launch.application and fill(launch.application, UNRESOLVED),
            tuple(fill(argument, UNRESOLVED) for argument in launch.arguments),
            frozenset(unknown),
            _known(environment),
            incomplete=bool(unseen),
        )


def _is_script(path: Path, text: str) -> bool:
    """Content decides. Only where a file has both kinds of line does its name."""
    if not re.search(r"^[ \t]*+spark\.\w", text, re.MULTILINE):
        return True
    shell_line = r"^(?![ \t]*+(?:[#!]|spark\.))(?:[ \t]*+(?:export |[A-Z_]++=)|.*spark-submit\s)"
    is_mixed = text.startswith("#!/") or re.search(shell_line, text, re.MULTILINE)
    return bool(is_mixed) and path.suffix not in (".conf", ".properties")


def _nvidia_launch(path: Path, variables: Mapping[str, str]) -> Launch:
    conf = {
        key: variables.get(name, gap(f"{name} is not set")) + unit
        for name, (key, unit) in _NVIDIA_KEYS.items()
    }
    return Launch(f"{path}:1", dict(variables), conf)


def _known(values: Mapping[str, str]) -> dict[str, str]:
    return {name: text for name, text in values.items() if is_known(text)}


def _worker_keys(conf: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in conf.items() if key.startswith("spark.worker.")}


def _only_worker(conf: Mapping[str, str]) -> bool:
    return _worker_keys(conf) == conf


def _worker_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: environment[name] for name in _WORKER_VARIABLES if name in environment}


def _worker_options(options: str) -> dict[str, str]:
    found = re.findall(r"""(\0\w*\0)?-D(spark\.worker\.[\w.]+)=("[^"]*"|'[^']*'|\S*)""", options)
    return {key: doubt + value.strip("\"'") for doubt, key, value in found}


def _ignored_key(origin: str, key: str) -> Finding:
    if key.lower().startswith("spark."):
        fix = f"Write spark.{shorten(key[6:])}."
    elif re.match(r"(fs|dfs|io|mapreduce|mapred|hive|parquet)\.", key):
        fix = f"Write spark.hadoop.{shorten(key)}."
    else:
        fix = "Start the key with `spark.`, or remove it."
    message = f"{origin}: Spark ignores {shorten(key)!r}, as it does every key outside `spark.`."
    return Finding("ignored-key", "warning", message, fix)


def _unresolved(cause: str, origins: Mapping[str, str]) -> Finding:
    origin, names = next(iter(origins.values())), ", ".join(origins)
    if cause.startswith(BASH_FAILS):
        message = f"{origin}: there is no value for {names}: {cause}."
        return Finding("bad-arithmetic", "error", message, "Correct the expression.")
    fix = "Give that file too." if cause.endswith("not given") else "Write the value in the script."
    message = f"{origin}: {names} could not be resolved, and went unchecked: {cause}."
    return Finding("unresolved", "warning", message, fix)


def _nothing_to_check(paths: Iterable[Path], findings: Iterable[Finding]) -> UsageError:
    hints = "".join(f" {finding.message} {finding.fix}" for finding in list(findings)[:1])
    return UsageError(
        f"Nothing to check in {', '.join(map(str, paths)) or 'no files'}: no `spark.` setting, no "
        f"spark-submit that is reached, and not NVIDIA's variables.{hints} Give a conf file, or "
        "the script that calls spark-submit."
    )
