"""What the built-in job is to compute, and the size of the dictionaries that come of it."""

from dataclasses import dataclass
from functools import cached_property
from operator import sub

from sparkfit.jobs.click_logs import ClickLogJob
from sparkfit.preprocess.input.dataset import split_rows
from sparkfit.preprocess.knobs import MAX_IDS, MOST_PENDING


@dataclass(frozen=True)
class Work(ClickLogJob):
    backend: str
    seed: int = 0
    skip_bad_rows: bool = False
    holdout: int = 1
    max_ids: int | None = None
    extend: bool = False
    # The output that --dictionaries names has so many ids, and so many counted values without one.
    earlier_cardinalities: tuple[int, ...] = ()
    earlier_pending: tuple[int, ...] = ()

    @property
    def split_rows(self) -> dict[str, int]:
        return split_rows(self.dataset.day_rows, self.holdout, self.dataset.presplit)

    def cardinalities(self, limit: int | None = None) -> tuple[int, ...]:
        return self._at_limit(limit) if limit else self._cardinalities

    @property
    def entries(self) -> list[int]:
        """The values in each dictionary, where id 0 has none."""
        return [size - 1 for size in self._cardinalities]

    @cached_property
    def pending(self) -> int:
        """The values without an id whose counts the output will carry, over all columns."""
        if self.frequency_limit == 1:
            return 0
        # The most is carried if none of the input's values had an id.
        without_id = self.dataset.cardinalities(1)
        if not self.earlier_cardinalities:
            without_id = tuple(map(sub, without_id, self._cardinalities))
        before = self.earlier_pending or (0,) * len(without_id)
        return sum(min(a + b, MOST_PENDING) for a, b in zip(without_id, before, strict=True))

    @cached_property
    def _cardinalities(self) -> tuple[int, ...]:
        """The planner asks for these thousands of times."""
        return self._at_limit(self.frequency_limit)

    def _at_limit(self, limit: int) -> tuple[int, ...]:
        sizes, known = self.dataset.cardinalities(limit), self.earlier_cardinalities
        if self.earlier_pending:  # Any of those that is seen again may reach the limit.
            most = zip(sizes, self.earlier_pending, self.dataset.cardinalities(1), strict=True)
            sizes = tuple(min(size + pending, distinct) for size, pending, distinct in most)
        if known and self.extend:
            sizes = tuple(old + new - 1 for old, new in zip(known, sizes, strict=True))
        elif known:
            sizes = known
        return tuple(min(size, self.max_ids or MAX_IDS) for size in sizes)
