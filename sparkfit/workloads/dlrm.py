"""Advice for any job that prepares click logs for DLRM: its dictionaries, its time and training."""

from collections.abc import Iterator

from sparkfit.findings import Finding
from sparkfit.model.plan import Plan
from sparkfit.units import human, plural

EMBEDDING_WIDTH = 128  # documented: NVIDIA's DLRM default
# Derived from NVIDIA's README: 20.5, 132.3 and 198.8 GB of VRAM at limits 15, 3 and 2 come to
# 1.2 to 1.45 times the float32 tables. This is the middle of that range.
TRAINING_FACTOR = 1.3
LIMITS_TO_SUGGEST = (2, 3, 5, 10, 15, 20, 30, 50, 100, 200, 500, 1000)
SLOW_SECONDS = 12 * 3600


def advise(plan: Plan, faster_job: str | None = None) -> Iterator[Finding]:
    yield from _training(plan)
    dataset, limit = plan.work.clicks, plan.work.frequency_limit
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
            "Use more cores or nodes" + (f", or --job {faster_job}." if faster_job else "."),
        )


def _training(plan: Plan) -> Iterator[Finding]:
    dataset, limit = plan.work.clicks, plan.work.frequency_limit

    def needs(at: int) -> int:
        return int(sum(dataset.cardinalities(at)) * EMBEDDING_WIDTH * 4 * TRAINING_FACTOR)

    def elements(at: int) -> int:
        return max(dataset.cardinalities(at)) * EMBEDDING_WIDTH

    higher = [each for each in LIMITS_TO_SUGGEST if each > limit]
    vram = sum(each.memory_bytes * node.count for node in plan.hardware.nodes for each in node.gpus)
    if 0 < vram < needs(limit):
        better = next((each for each in higher if needs(each) <= vram), None)
        yield Finding.warning(
            "cannot-train",
            f"Training on the embedding tables of limit {limit} takes about {human(needs(limit))} "
            f"of VRAM, and these GPUs have {human(vram)}.",
            f"To train here, use --frequency-limit {better} (about {human(needs(better))})."
            if better
            else "Train on larger GPUs, or with a smaller embedding width.",
        )
    if elements(limit) > 2**31:
        better = next((each for each in higher if elements(each) <= 2**31), None)
        yield Finding.warning(
            "table-over-int32",
            f"The largest embedding table has {elements(limit):,} elements at width "
            f"{EMBEDDING_WIDTH}, over 2^31: kernels with 32-bit indices fail on it.",
            "Split it across GPUs" + (f", or use --frequency-limit {better}." if better else "."),
        )
