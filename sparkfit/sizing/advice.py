"""What a plan's owner should know beyond its settings."""

from collections.abc import Iterator, Sequence

from sparkfit.findings import Finding
from sparkfit.model.plan import Plan, Stage, Work
from sparkfit.spark import gpu
from sparkfit.spark.site import Site
from sparkfit.units import human

EMBEDDING_WIDTH = 128  # documented: NVIDIA's DLRM default
# Derived from NVIDIA's README: 20.5, 132.3 and 198.8 GB of VRAM at limits 15, 3 and 2 come to
# 1.2 to 1.45 times the float32 tables. Taking the middle; a GPU that is near it is in doubt.
TRAINING_FACTOR = 1.3
LIMITS_TO_SUGGEST = (2, 3, 5, 10, 15, 20, 30, 50, 100, 200, 500, 1000)
SLOW_DISK, FAST_DISK = 500e6, 10e9  # assumed: bytes a second, of a SATA SSD and an NVMe array
SLOW_SECONDS = 12 * 3600


def time_range(
    stages: Sequence[Stage], site: Site, work: Work, written: int
) -> tuple[float, float] | None:
    """Rates come from one CPU machine, so without calibration only the order of size holds.

    They were measured in the page cache. Larger data is also bound by the disks, which read the
    input, and write and read back `written` bytes of scratch and output.
    """
    if any(stage.seconds is None for stage in stages):
        return None
    total, hardware, dataset = (
        sum(each.seconds or 0 for each in stages),
        site.hardware,
        work.dataset,
    )
    low, high = (total / 3 if site.stack.rapids else total * 0.7), total * 3
    if hardware.rates and work.engine == "arrow":
        low, high = total, total if dataset.encoding == "text" else total * 2
    if dataset.text_bytes > sum(node.memory_bytes for node in hardware.machines):
        moved = (dataset.text_bytes + 2 * written) / len(hardware.machines)
        low, high = max(low, moved / FAST_DISK), max(high, moved / SLOW_DISK)
    return round(low), round(high)


def advise(plan: Plan) -> Iterator[Finding]:
    for node in plan.hardware.nodes:
        yield from gpu.left_out(node)
    yield from _training(plan)
    stack, dataset, limit = plan.stack, plan.work.dataset, plan.work.frequency_limit
    if stack.rapids and not all(node.driver_version for node in plan.hardware.nodes):
        yield Finding(
            "driver-unknown",
            "info",
            f"The NVIDIA driver is not known; this plan needs {stack.min_driver} or later.",
            "Pass --driver-version to get a plugin that an older driver can run.",
        )
    if len(kinds := {each.name for node in plan.hardware.nodes for each in node.gpus}) > 1:
        yield Finding(
            "mixed-gpus",
            "warning",
            f"Executors share one config, so {', '.join(sorted(kinds))} are sized as the least.",
            "Hide the small ones with CUDA_VISIBLE_DEVICES to use the others in full.",
        )
    gpus = sum(len(gpu.usable(node)) for node in plan.hardware.machines)
    if (used := plan.stages[0].executors) < gpus:
        why = "local mode drives one" if plan.manager == "local" else "no more executors fit"
        yield Finding(
            "idle-gpus",
            "warning",
            f"{used} of {gpus} GPUs are used: {why}.",
            "Each needs an executor with a core and its share of RAM, on a cluster manager.",
        )
    if dataset.estimated or limit not in dataset.known_cardinalities:
        yield Finding(
            "cardinalities-estimated",
            "info",
            f"Dictionary sizes at limit {limit}, {sum(dataset.cardinalities(limit)):,} entries in "
            f"all, are {dataset.cardinality_note(limit)}.",
        )
    slots = plan.stages[0].slots
    if (plan.seconds and plan.seconds[0] > SLOW_SECONDS) or dataset.rows > slots * 1e9:
        yield Finding(
            "slow",
            "warning",
            f"{dataset.rows:,} rows on {slots} task slot(s) will be slow.",
            "Use more cores or nodes"
            + (", or --job builtin." if plan.work.engine == "nvidia" else "."),
        )


def _training(plan: Plan) -> Iterator[Finding]:
    dataset, limit = plan.work.dataset, plan.work.frequency_limit

    def needs(at: int) -> int:
        return int(sum(dataset.cardinalities(at)) * EMBEDDING_WIDTH * 4 * TRAINING_FACTOR)

    def elements(at: int) -> int:
        return max(dataset.cardinalities(at)) * EMBEDDING_WIDTH

    higher = [each for each in LIMITS_TO_SUGGEST if each > limit]
    vram = sum(each.memory_bytes for node in plan.hardware.machines for each in node.gpus)
    if 0 < vram < needs(limit):
        better = next((each for each in higher if needs(each) <= vram), None)
        yield Finding(
            "cannot-train",
            "warning",
            f"Training on the embedding tables of limit {limit} takes about {human(needs(limit))} "
            f"of VRAM, and these GPUs have {human(vram)}.",
            f"To train here, use --frequency-limit {better} (about {human(needs(better))})."
            if better
            else "Train on larger GPUs, or with a smaller embedding width.",
        )
    if elements(limit) > 2**31:
        better = next((each for each in higher if elements(each) <= 2**31), None)
        yield Finding(
            "table-over-int32",
            "warning",
            f"The largest embedding table has {elements(limit):,} elements at width "
            f"{EMBEDDING_WIDTH}, over 2^31: kernels with 32-bit indices fail on it.",
            "Split it across GPUs" + (f", or use --frequency-limit {better}." if better else "."),
        )
