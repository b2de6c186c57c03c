"""What a plan's pods mount and request, and whether the job can run in them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath

from sparkfit.findings import Finding
from sparkfit.locations import is_url
from sparkfit.sizing import conf as key
from sparkfit.sizing import gpu, scheduling
from sparkfit.sizing.conf import Conf
from sparkfit.sizing.plan import Paths, Plan
from sparkfit.sizing.rules import job_model
from sparkfit.sizing.site import Site
from sparkfit.units import GIB, human, round_up

POD_TEMPLATE = "spark.kubernetes.executor.podTemplateFile"
_VOLUMES = "spark.kubernetes.executor.volumes"
_CLAIM = "persistentVolumeClaim"
_SPILL_PREFIX = "spark-local-dir-"  # documented: Spark spills to the volumes that are so named
_OWN_SCHEMES = ("hdfs", "viewfs", "webhdfs", "swebhdfs")  # in the Hadoop client that Spark has
# The settings that are written into the manifests too.
IN_MANIFESTS = (key.IMAGE, "spark.kubernetes.namespace", _VOLUMES)

LOGS = GIB  # assumed: a pod's log and temporary files
UNEVENNESS = 1.5  # assumed: an executor's shuffle files and sort spills, over an even share
DEFAULT_NODE_DISK = 16 * GIB  # derived: about what is allocatable of EKS's default 20 GiB


@dataclass(frozen=True)
class Volume:
    name: str
    path: str
    claim: str | None  # None for another kind of volume
    sub_path: str = ""
    read_only: bool = False


DEFAULT_VOLUME = Volume("data", "/data", "sparkfit-data")


def _pinned(conf: Conf) -> list[Volume]:
    """The volumes that Spark's own settings add to each executor's pod."""
    mounts = (re.fullmatch(rf"({_VOLUMES}\.(\w+)\.([^.]+))\.mount\.path", k) for k in conf.values)
    return [
        Volume(
            mount[3],
            conf.values[mount[0]],
            conf.values.get(f"{mount[1]}.options.claimName") if mount[2] == _CLAIM else None,
            conf.values.get(f"{mount[1]}.mount.subPath", ""),
            conf.flag(f"{mount[1]}.mount.readOnly"),
        )
        for mount in filter(None, mounts)
    ]


def pinned_data(conf: Conf) -> list[Volume]:
    return [each for each in _pinned(conf) if not each.name.startswith(_SPILL_PREFIX)]


def has_spill_volume(conf: Conf) -> bool:
    return any(each.name.startswith(_SPILL_PREFIX) for each in _pinned(conf))


def claims(conf: Conf) -> list[Volume]:
    """What the driver's pod mounts too. The `restricted` level allows no NFS or host path."""
    return [each for each in pinned_data(conf) or [DEFAULT_VOLUME] if each.claim]


def pod_paths(paths: Paths, conf: Conf) -> Paths:
    """An input or output that was not named is in the first claim that suits it."""
    volumes = [*claims(conf), DEFAULT_VOLUME]
    writable = next(each for each in volumes if not each.read_only)
    return replace(
        paths,
        input=paths.input or str(PurePath(volumes[0].path, "criteo")),
        output=paths.output or str(PurePath(writable.path, "criteo-binary")),
    )


def spill_bytes(plan: Plan, conf: Conf) -> int:
    """What one executor writes to its local directory."""
    shuffle = job_model(plan.work).shuffle_files(conf, plan.work) / plan.stages[0].executors
    return round_up(shuffle * UNEVENNESS + gpu.plugin_disk(conf), GIB)


def executor_disk(plan: Plan, conf: Conf) -> int:
    """The ephemeral storage that its pod requests."""
    return LOGS + (0 if has_spill_volume(conf) else spill_bytes(plan, conf))


def check_kubernetes(plan: Plan, conf: Conf) -> Iterator[Finding]:
    if not plan.master:
        yield from _check_connectors(plan.paths, conf)
    if template := conf.values.get(POD_TEMPLATE):
        if not (plan.master or template.startswith("/opt/bundle/")):
            message = f"{POD_TEMPLATE} is {template}, and the driver's pod has no such file."
            fix = "Drop that setting, and edit the bundle's kubernetes/executor-pod.yaml."
            yield Finding("cannot-run", "error", message, fix)
        return
    yield from _check_mounts(plan, conf)
    yield _disks(plan, conf)
    if "/" not in (image := conf.values.get(key.IMAGE, "")):
        yield Finding(
            "image-local",
            "warning",
            f"The image {image} names no registry, so only a node that has it can start a pod.",
            f"Name where you will push it: --set {key.IMAGE}=REGISTRY/sparkfit:TAG.",
        )


def _check_connectors(paths: Paths, conf: Conf) -> Iterator[Finding]:
    if key.DRIVER_CLASS_PATH in conf or any(key.PLUGIN_JAR not in each for each in conf.jars):
        return
    for url in (paths.input, paths.output):
        if url and is_url(url) and (scheme := url.partition(":")[0]) not in _OWN_SCHEMES:
            yield Finding(
                "cannot-run",
                "error",
                f"The image has no connector for {scheme}://, so the driver cannot open {url}.",
                "Name one with --set spark.jars.packages=COORDINATES. For s3a:// that is "
                "org.apache.hadoop:hadoop-aws, of the same version as Spark's hadoop-client-api.",
            )


def _check_mounts(plan: Plan, conf: Conf) -> Iterator[Finding]:
    """Given a master, the driver runs outside the cluster, and only executors need the volumes."""
    paths = plan.paths if plan.master else pod_paths(plan.paths, conf)
    volumes = (pinned_data(conf) if plan.master else []) or claims(conf)
    for role in ("input", "scratch", "output"):
        path = getattr(paths, role)
        if not path or is_url(path):
            continue
        usable = [PurePath(each.path) for each in volumes if role == "input" or not each.read_only]
        if role == "output" and PurePath(path) in usable:
            message = f"The output {path} is a mount point, which cannot be renamed into place."
            fix = f"Name a folder inside it, such as {path}/criteo-binary."
        elif any(map(PurePath(path).is_relative_to, usable)):
            continue
        else:
            message = (
                f"The {role} {path} is not in a claim that the pods can "
                f"{'read' if role == 'input' else 'write'}; they have "
                f"{', '.join(map(str, usable)) or 'none'}."
            )
            setting, top = f"{_VOLUMES}.{_CLAIM}.data", PurePath(*PurePath(path).parts[:2])
            fix = (
                f"Mount your claim there, with --set {setting}.mount.path={top} and --set "
                f"{setting}.options.claimName=CLAIM."
            )
            if usable:
                example = usable[0] / PurePath(path).name
                fix += f" Or give the path that the pods see, such as --{role} {example}."
        yield Finding("path-not-mounted", "error", message, fix)


def _disks(plan: Plan, conf: Conf) -> Finding:
    each, most = executor_disk(plan, conf), max(scheduling.place(conf, Site.of(plan), plan.offers))
    node = most * each + LOGS
    message = (
        f"A node needs {human(node)} of allocatable ephemeral storage, for {most} executor(s) of "
        f"{human(each)} and the driver. The claim needs up to {human(plan.scratch_bytes)} of "
        f"scratch and {human(plan.output_bytes)} for the output, beside the input."
    )
    if has_spill_volume(conf):
        message += f" Each executor's spill volume needs {human(spill_bytes(plan, conf))}."
    if node <= DEFAULT_NODE_DISK:
        return Finding("pod-disks", "info", message)
    return Finding(
        "pod-disks",
        "warning",
        message,
        "With less, the pods stay Pending. Give the nodes larger disks, or put the kubelet's "
        "folder on their local NVMe, which EKS leaves unused by default. --backend arrow needs "
        "next to none.",
    )
