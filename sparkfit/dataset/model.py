"""A data set, as the sizing model sees it."""

from dataclasses import dataclass
from typing import Literal

DENSE = 13
CATEGORICAL = 26


@dataclass(frozen=True)
class Dataset:
    name: str
    day_rows: tuple[int, ...]  # one entry for a single file
    text_bytes: int  # as plain text, however it is stored
    # Frequency limit -> each column's cardinality (values kept + 1). Limit 1 is always there.
    known_cardinalities: dict[int, tuple[int, ...]]
    encoding: Literal["text", "gzip", "parquet"] = "text"
    estimated: bool = False  # from a sample or scaled from a profile, and not published

    @property
    def rows(self) -> int:
        return sum(self.day_rows)

    @property
    def split_rows(self) -> dict[str, int]:
        """The last day is halved; of a single file, the last seventh."""
        single = len(self.day_rows) == 1
        held_out = self.rows - self.rows * 6 // 7 if single else self.day_rows[-1]
        test = held_out // 2
        return {"train": self.rows - held_out, "test": test, "validation": held_out - test}

    def cardinalities(self, limit: int) -> tuple[int, ...]:
        """Each column's cardinality at a frequency limit; between known limits it errs high."""
        return self.known_cardinalities[max(k for k in self.known_cardinalities if k <= limit)]
