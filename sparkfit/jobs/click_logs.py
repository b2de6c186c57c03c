"""What the two jobs that prepare click logs for DLRM have in common."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from sparkfit.base.errors import SparkfitError, UsageError
from sparkfit.base.findings import Finding
from sparkfit.base.units import GIB, human, round_up
from sparkfit.jobs.options import ClickLogOptions
from sparkfit.preprocess.input.dataset import Dataset, too_few_rows
from sparkfit.preprocess.input.profiles import load_dataset
from sparkfit.preprocess.output.manifest import earlier_values, open_earlier
from sparkfit.preprocess.schema import Schema
from sparkfit.sizing.demand import Demand
from sparkfit.sizing.executor import WITHOUT_UI
from sparkfit.sizing.job import GROWTH, Job
from sparkfit.sizing.plan import Paths, Plan
from sparkfit.spark import Draft, Manager, keys
from sparkfit.storage.locations import cloud_of, needs_hadoop
from sparkfit.storage.places import place

if TYPE_CHECKING:
    from sparkfit.preprocess.input.inspection import Inspection

CRITEO_LIMIT = 15  # documented: NVIDIA's frequency limit for a terabyte
EMBEDDING_WIDTH = 128  # documented: NVIDIA's DLRM default
GLANCE_ROWS = 20_000  # So many show the layout and the size, within a second.


@dataclass(frozen=True)
class ClickLogJob(Job):
    dataset: Dataset
    frequency_limit: int
    output_format: str

    @property
    def stored_bytes(self) -> int:
        return self.dataset.stored_bytes

    @property
    def data_bytes(self) -> int:
        return self.dataset.text_bytes

    @property
    def data_name(self) -> str:
        return self.dataset.name

    @property
    def split_rows(self) -> dict[str, int]:
        return self.dataset.split_rows

    def cardinalities(self, limit: int | None = None) -> tuple[int, ...]:
        """The rows of each table, at the job's frequency limit or another. Estimates err high."""
        return self.dataset.cardinalities(limit or self.frequency_limit)

    def describe_data(self) -> str:
        return f"{self.data_name}: {describe(self.dataset)}; {self.describe_ids()}"

    def describe_ids(self) -> str:
        return f"frequency limit {self.frequency_limit}"

    def figures(self) -> dict[str, object]:
        sizes = self.cardinalities()
        return {
            "days": len(self.dataset.day_rows),
            "rows": self.dataset.rows,
            "train_rows": self.split_rows["train"],
            "text": human(self.data_bytes),
            "limit": self.frequency_limit,
            "width": EMBEDDING_WIDTH,
            "largest_rows": max(sizes),
            "largest_elements": max(sizes) * EMBEDDING_WIDTH,
            "tables": human(sum(sizes) * EMBEDDING_WIDTH * 4),
        }

    def arguments(self, paths: Paths) -> str:
        return "" if paths.input and paths.output else "INPUT OUTPUT"

    def put_last_settings(self, draft: Draft, manager: Manager, demands: Sequence[Demand]) -> None:
        why = "The job broadcasts no table, so Spark's default is enough."
        if largest := max(each.largest_broadcast for each in demands):
            why = f"The driver collects each broadcast table, and the largest is {human(largest)}."
        draft.put_size(keys.MAX_RESULT, max(GIB, round_up(largest, GIB)), why)
        draft.put_fallback(*WITHOUT_UI)
        if draft.loads_plugin:
            why = "Without this, plugins before 22.06 leave some of the job's operators on the CPU."
            draft.put_fallback("spark.rapids.sql.incompatibleOps.enabled", True, why)
        if not manager.in_driver:
            why = "The input is on shared storage, so waiting for data locality gains nothing."
            draft.put_fallback("spark.locality.wait", "0s", why)
            why = "Tasks write their own files, so two copies of one must not run at once."
            draft.put("spark.speculation", False, why)

    def orders(self, plan: Plan) -> dict[str, Any]:
        paths = plan.paths
        return {"input": paths.input, "output": paths.output, "limit": self.frequency_limit}

    def check_growth(self, path: str | None, now: Dataset) -> Iterator[Finding]:
        if now.rows > self.dataset.rows * GROWTH:
            message = f"{path} has about {now.rows:,} rows; the plan is for {self.dataset.rows:,}."
            yield Finding.warning("input-changed", message, "Generate it again.")


def describe(data: Dataset) -> str:
    about = "about " if data.estimated else ""
    days = f" in {len(data.day_rows)} days" if len(data.day_rows) > 1 else ""
    return f"{about}{data.rows:,} rows{days}, {human(data.text_bytes)} of text"


def sample(paths: Paths, schema: Schema, rows: int | None = None, holdout: int = 1) -> "Inspection":
    """Read some rows of the input. Input that no job could use raises UsageError."""
    from sparkfit.preprocess.input.inspection import inspect  # pyarrow is slow to load.

    kept, known = paths.dictionaries, None
    if kept and place(kept).exists():
        known = earlier_values(kept, open_earlier(kept, schema))
    return inspect(str(paths.input), rows, schema, holdout, known)


def hindrance(path: str | None, is_here: bool) -> str | None:
    """Why this cannot be sampled, if it cannot.

    A job that runs elsewhere may have files, or credentials, that this machine lacks.
    """
    if not path or needs_hadoop(path):
        return "Only Hadoop opens it."
    try:
        return None if is_here or place(path).exists() else "It is not there."
    except (SparkfitError, OSError) as error:
        return str(error)


def unseen(options: ClickLogOptions, cause: str, holdout: int = 1) -> tuple[Dataset, list[Finding]]:
    """The profile that stands in for an input which is not named, or cannot be read from here."""
    path, profile = options.paths.input, load_dataset(str(options.dataset or "criteo"))
    if path is None:
        UsageError.raise_for(too_few_rows(profile.day_rows, holdout) if holdout > 1 else ())
        return profile, []
    message = f"{path} cannot be inspected from here, so the plan is sized for {profile.name}."
    note = Finding.info("input-unseen", message, "--dataset names another size.")
    if cloud_of(path):  # It is the same from every machine, so the cause may well be a mistake.
        note = replace(note, severity="warning", message=f"{message} {cause}")
    # The files behind Hadoop's URLs are copied, and then read by Python.
    return replace(profile, plain=not needs_hadoop(path)), [note]
