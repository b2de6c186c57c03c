"""Configs that somebody else wrote, each as the applications that it would submit."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding, mended_by
from sparkfit.check.machines import find_place, offers_on
from sparkfit.check.setup import Application, Setup
from sparkfit.check.versions import infer_stack
from sparkfit.configs import nvidia
from sparkfit.configs.forms import read_configs
from sparkfit.configs.origins import Origin, located
from sparkfit.configs.submissions import Submission
from sparkfit.jobs.click_logs import GLANCE_ROWS, sample
from sparkfit.jobs.custom.job import CustomJob
from sparkfit.jobs.custom.sizing import Sizes
from sparkfit.jobs.nvidia.job import NvidiaJob
from sparkfit.planning.options import Options
from sparkfit.platforms.registry import PLATFORMS
from sparkfit.preprocess.input.dataset import Dataset
from sparkfit.preprocess.input.profiles import load_dataset
from sparkfit.spark import Conf, Site, keys
from sparkfit.spark.managers import JVM_ON_KUBERNETES, STANDALONE, manager_of
from sparkfit.spark.values import bad_value

# What a worker offers decides how many executors there are, as these settings do.
_WORKER_SIZES = {"SPARK_WORKER_CORES", "SPARK_WORKER_MEMORY", "SPARK_WORKER_INSTANCES"}


def read_files(paths: Sequence[Path], options: Options) -> Setup:
    submissions, findings = read_configs(paths)
    applications: list[Application] = []
    data: Dataset | Sizes | None = None
    named, schema = options.paths, options.schema
    first = submissions[0]
    if not (named.input or options.describes_hardware) and _job(first, options) == NvidiaJob.name:
        named = replace(named, input=nvidia.input_folder(first.spec))
    if _job(first, options) == CustomJob.name:
        data = CustomJob.read_input(options, is_here=False)[0]
    elif named.input and Path(named.input).exists():
        with suppress(UsageError):  # The static check reports it.
            data = sample(named, schema, GLANCE_ROWS).dataset
    data = data or load_dataset(str(options.dataset or "criteo"))
    noted: dict[Finding, list[Origin]] = {}  # What several jobs share is said once.
    for submission in submissions:
        application, notes = _application(submission, options)
        applications += _stages(application, submission, options, data)
        for each in notes:
            noted.setdefault(each, []).extend(application.origins_of(each))
    findings += (located(*each) for each in noted.items())
    read = {key for each in submissions for key in each.read}
    return Setup(tuple(applications), named, len(read), tuple(findings))


def _application(submission: Submission, options: Options) -> tuple[Application, list[Finding]]:
    spec, options = submission.spec, replace(options, job=_job(submission, options))
    master = options.master or submission.conf.get(keys.MASTER) or ""
    manager = PLATFORMS[options.manager].manager if options.manager else manager_of(master)
    conf = Conf(submission.conf) | options.pins | ({keys.MASTER: master} if master else {})
    if submission.application.endswith(".jar") and manager.runs_image:
        conf = Conf(JVM_ON_KUBERNETES) | conf.values

    place, notes = find_place(spec, conf, manager, options)
    on_gpu = conf.on_gpu or (nvidia.is_config(spec) and bool(place.hardware.nodes[0].gpus))
    stack, more = infer_stack(options, submission, place.hardware, on_gpu)
    site = Site(place.hardware, stack, manager, place.containers)
    offers, yet_more = offers_on(site, submission)
    unknown = submission.unresolved
    if options.manager or options.master:
        unknown -= {keys.MASTER}
    if unknown & _WORKER_SIZES:
        unknown |= {keys.CORES_MAX, keys.CORES}
    application = Application(
        conf,
        site,
        offers,
        unknown=unknown,
        incomplete=spec.incomplete or place.is_elastic,
        origins=spec.origins | dict.fromkeys(options.pins, Origin("--set")),
        place=spec.place,
        described=place.described,
        driver_ram=place.driver_ram,
    )
    return application, [*notes, *more, *yet_more, *_check_manager(application, submission)]


def _check_manager(application: Application, submission: Submission) -> Iterator[Finding]:
    conf, manager = application.conf, application.site.manager
    in_cluster = conf.values.get(keys.DEPLOY_MODE) == "cluster" and keys.MASTER in conf
    if in_cluster and manager is STANDALONE and submission.application.endswith(".py"):
        message = "Standalone Spark has no cluster mode for Python."
        yield bad_value(message, {keys.DEPLOY_MODE: "client"}, keys.DEPLOY_MODE)
    if ignored := tuple(key for key in manager.ignores if key in submission.read):
        message = f"In {manager.name} mode, Spark ignores {' and '.join(ignored)}."
        note = f"The one JVM's heap is {keys.DRIVER_HEAP}." if keys.HEAP in ignored else ""
        finding = Finding.warning("no-effect", message, settings=ignored)
        yield mended_by(finding, dict.fromkeys(ignored), note)


def _stages(
    application: Application, submission: Submission, options: Options, data: Dataset | Sizes
) -> Iterator[Application]:
    """The application itself or, if sparkfit has a model of its job, each stage of that."""
    job, spec = _job(submission, options), submission.spec
    if job is None:
        yield application
        return
    options = replace(options, job=job)
    stages: dict[str, dict[str, str]] = {stage: {} for stage in options.kind.stages}
    if job == NvidiaJob.name:
        stages = nvidia.stages(spec, bool(application.site.stack.rapids))
        limit = options.frequency_limit or nvidia.frequency_limit(spec)
        options = replace(options, frequency_limit=limit)
    confs = {stage: Conf(added | application.conf.values) for stage, added in stages.items()}
    on_gpu = any(conf.on_gpu for conf in confs.values())
    modelled = options.kind.of(options, data, options.backend or options.kind.backends(on_gpu)[0])
    for stage, conf in confs.items():
        yield replace(application, conf=conf, job=modelled, stage=stage)


def _job(submission: Submission, options: Options) -> str | None:
    return NvidiaJob.name if nvidia.runs_job(submission.spec) else options.job
