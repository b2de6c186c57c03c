"""Advice for any job that prepares click logs for DLRM: its dictionaries, its time and training."""

from collections.abc import Callable, Iterator, Sequence

from sparkfit.base.findings import Finding
from sparkfit.base.units import human, plural
from sparkfit.jobs.click_logs import EMBEDDING_WIDTH, ClickLogJob
from sparkfit.preprocess.schema import CATEGORICAL
from sparkfit.sizing.plan import Plan

# Derived from NVIDIA's README: 20.5, 132.3 and 198.8 GB of VRAM at limits 15, 3 and 2 come to
# 1.2 to 1.45 times the float32 tables. This is the middle of that range.
TRAINING_FACTOR = 1.3
LIMITS_TO_SUGGEST = (2, 3, 5, 10, 15, 20, 30, 50, 100, 200, 500, 1000)
_CAPS = [digits * 10**zeros for zeros in range(7, 1, -1) for digits in range(99, 9, -1)]  # falling
SLOW_SECONDS = 12 * 3600


def advise(
    plan: Plan, job: ClickLogJob, least_cap: int | None, faster_job: str | None = None
) -> Iterator[Finding]:
    """`least_cap` is the lowest --max-ids that may be suggested, or None if the job takes none."""
    yield from _training(plan, job, least_cap)
    dataset, limit = job.dataset, job.frequency_limit
    columns = len(dataset.schema.categorical)
    if job.output_format == "torchrec" and columns != CATEGORICAL:
        yield Finding.warning(
            "torchrec-columns",
            f"TorchRec's Criteo loader takes {CATEGORICAL} categorical columns, not {columns}.",
            "TorchRec's models take any number. Feed them from `sparkfit.load_output`, as "
            "docs/training.md shows.",
        )
    if dataset.estimated or limit not in dataset.known_cardinalities:
        yield Finding.info(
            "cardinalities-estimated",
            f"Dictionary sizes at limit {limit}, {sum(dataset.cardinalities(limit)):,} entries in "
            f"all, are {dataset.cardinality_note(limit)}.",
        )
    slots = plan.stages[0].slots
    if (plan.seconds and plan.seconds[0] > SLOW_SECONDS) or dataset.rows > slots * 1e9:
        yield Finding.warning(
            "slow",
            f"{dataset.rows:,} rows on {plural(slots, 'task slot')} will be slow.",
            "Use more cores, nodes or disks" + (f", or --job {faster_job}." if faster_job else "."),
        )


def _training(plan: Plan, job: ClickLogJob, least_cap: int | None) -> Iterator[Finding]:
    limit, sizes = job.frequency_limit, job.cardinalities()

    def needs(sizes: Sequence[int]) -> int:
        return int(sum(sizes) * EMBEDDING_WIDTH * 4 * TRAINING_FACTOR)

    def elements(sizes: Sequence[int]) -> int:
        return max(sizes) * EMBEDDING_WIDTH

    def remedies(cost: Callable[[Sequence[int]], int], most: int) -> list[tuple[str, int]]:
        """The mildest limit and cap that bring the cost down to `most`, and what it then is."""
        higher = (n for n in LIMITS_TO_SUGGEST if n > limit)
        limits = {f"--frequency-limit {n}": job.cardinalities(n) for n in higher}
        allowed = (n for n in _CAPS if least_cap is not None and n >= least_cap)
        caps = {f"--max-ids {n}": [min(n, size) for size in sizes] for n in allowed}
        costs = ([(flag, cost(then)) for flag, then in each.items()] for each in (limits, caps))
        return [way for ways in costs for way in [w for w in ways if w[1] <= most][:1]]

    vram = sum(each.memory_bytes * node.count for node in plan.hardware.nodes for each in node.gpus)
    if 0 < vram < needs(sizes):
        ways = " or ".join(f"{flag} (about {human(size)})" for flag, size in remedies(needs, vram))
        fix = "Train on larger GPUs, or with a smaller embedding width."
        yield Finding.warning(
            "cannot-train",
            f"Training on the embedding tables of limit {limit} takes about {human(needs(sizes))} "
            f"of VRAM, and these GPUs have {human(vram)}.",
            f"To train here, use {ways}." if ways else fix,
        )
    if elements(sizes) > 2**31:
        ways = " or ".join(flag for flag, _ in remedies(elements, 2**31))
        yield Finding.warning(
            "table-over-int32",
            f"The largest embedding table has {elements(sizes):,} elements at width "
            f"{EMBEDDING_WIDTH}, over 2^31: kernels with 32-bit indices fail on it.",
            "Split it across GPUs" + (f", or use {ways}." if ways else "."),
        )
