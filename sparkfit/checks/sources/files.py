"""Conf files and scripts that somebody else wrote, set on the hardware that the options name."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath

from sparkfit.checks.setup import Application, Setup
from sparkfit.checks.sources.scripts import Submission, read_configs
from sparkfit.checks.sources.versions import infer_stack
from sparkfit.dataset.model import Dataset
from sparkfit.dataset.profiles import load_dataset
from sparkfit.errors import UsageError
from sparkfit.findings import Finding
from sparkfit.hardware.model import Node
from sparkfit.planning.input import GLANCE_ROWS, read_input
from sparkfit.planning.options import Options
from sparkfit.planning.target import find_target
from sparkfit.spark import Conf, Offer, Site
from sparkfit.spark.managers import STANDALONE, manager_of
from sparkfit.spark.values import bad_value
from sparkfit.units import GIB, parse_spark_size
from sparkfit.workloads.nvidia import published as nvidia_published
from sparkfit.workloads.nvidia import sizing as nvidia


def read_files(paths: Sequence[Path], options: Options) -> Setup:
    submissions, findings = read_configs(paths)
    applications: list[Application] = []
    dataset, named = load_dataset(options.dataset or "criteo"), options.paths
    first = submissions[0]
    if not (named.input or options.describes_hardware) and _job(first, options) == "nvidia":
        folder = _argument(first, "--input_folder") or ""
        named = replace(named, input=folder if folder.startswith("/") else None)
    if named.input and Path(named.input).exists():
        with suppress(UsageError):  # the static check reports it
            dataset = read_input(named.input, None, sample_rows=GLANCE_ROWS)[0]
    for submission in submissions:
        applications += _applications(submission, options, dataset, findings)
    return Setup(tuple(applications), named, tuple(findings))


def _applications(
    submission: Submission, options: Options, dataset: Dataset, findings: list[Finding]
) -> Iterator[Application]:
    master = options.master or submission.conf.get("spark.master") or ""
    target = find_target(
        replace(options, master=None, manager=options.manager or manager_of(master).name)
    )
    hardware, job = target.hardware, _job(submission, options)
    published = {}
    if submission.nvidia_style:
        published = nvidia_published.script(hardware.nodes[0].gpus != (), submission.origin)
    values = submission.conf | options.set | ({"spark.master": master} if master else {})
    on_gpu = Conf(published.get("train", {}) | values).on_gpu

    stack, notes = infer_stack(replace(options, job=job), submission, hardware, on_gpu)
    findings += notes
    site = Site(hardware, stack, target.manager or STANDALONE, target.containers)
    offers = tuple(_offer(node, site, submission, findings) for node in hardware.machines)
    in_cluster = values.get("spark.submit.deployMode") == "cluster" and master.startswith("spark:")
    if in_cluster and (submission.application or "").endswith(".py"):
        message = f"{submission.origin}: standalone Spark has no cluster mode for Python."
        findings.append(bad_value(message, "Use --deploy-mode client.", "spark.submit.deployMode"))
    application = Application(
        Conf(values), site, offers, None, "", submission.unresolved, submission.incomplete
    )
    if job is None:
        yield application
        return

    limit = _argument(submission, "--frequency_limit") or ""
    options = replace(options, job=job)
    if limit.isdecimal() and not options.frequency_limit:
        options = replace(options, frequency_limit=max(1, int(limit[:12])))
    work = options.work(dataset, on_gpu)
    for stage in _stage(submission) or options.workload.stages:
        conf = Conf(published.get(stage, {}) | values | _flags(submission))
        yield replace(application, conf=conf, work=work, stage=stage)


def _runs_nvidias_job(submission: Submission) -> bool:
    return PurePath(submission.application or "").name == "spark_data_utils.py"


def _job(submission: Submission, options: Options) -> str | None:
    return "nvidia" if submission.nvidia_style or _runs_nvidias_job(submission) else options.job


def _argument(submission: Submission, name: str) -> str | None:
    words = [p for word in submission.arguments for p in (word.split("=", 1) if word else [word])]
    return words[words.index(name) + 1] if name in words[:-1] else None


def _stage(submission: Submission) -> tuple[str, ...]:
    """Which of NVIDIA's stages this is, where its arguments say."""
    if not _runs_nvidias_job(submission):
        return ()
    if _argument(submission, "--mode") == "generate_models":
        return ("dictionary",)
    held_out = (
        s for s in ("test", "validation") if any(a.endswith(s) for a in submission.argument_ends)
    )
    return (next(held_out, "train"),)


def _flags(submission: Submission) -> dict[str, str]:
    if not _runs_nvidias_job(submission):
        return {nvidia.LOW_MEM: ""}  # as in all of NVIDIA's scripts
    flags = {nvidia.PER_DAY: _argument(submission, nvidia.PER_DAY) or ""}
    return flags | ({nvidia.LOW_MEM: ""} if nvidia.LOW_MEM in submission.arguments else {})


def _offer(node: Node, site: Site, submission: Submission, findings: list[Finding]) -> Offer:
    """What a machine offers. By default a worker offers every core, and all RAM but 1 GiB."""
    environment, gpus = submission.environment, len(node.gpus)
    if (visible := environment.get("CUDA_VISIBLE_DEVICES")) is not None:
        gpus = min(gpus, len(re.findall(r"[^,\s]+", visible.partition("-1")[0])))
    if not site.manager.has_workers or site.offered:
        return Offer(node.cores, site.usable_ram(node), tuple(range(gpus)))
    worker = Conf(environment)
    workers = worker.count("SPARK_WORKER_INSTANCES", 1)
    if workers > 1 and gpus and Conf(submission.conf).on_gpu:
        message = f"Each of the {workers} workers (SPARK_WORKER_INSTANCES) offers the same GPUs."
        findings.append(Finding.error("gpu-shared", message, "Set SPARK_WORKER_INSTANCES=1."))
    memory = parse_spark_size(environment.get("SPARK_WORKER_MEMORY", ""))
    return Offer(
        workers * worker.count("SPARK_WORKER_CORES", node.cores),
        workers * (memory or max(GIB, node.memory_bytes - GIB)),
        tuple(range(gpus)),
    )
