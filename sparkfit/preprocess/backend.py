"""What the stages ask of a back end."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from sparkfit.preprocess.input.source import Source
from sparkfit.preprocess.progress import Reporter
from sparkfit.preprocess.ranks import Ranks
from sparkfit.preprocess.records import Cut, Found, Job, Receipt, Table, Wave
from sparkfit.preprocess.runners.base import Runner
from sparkfit.storage.checksums import Checksums


@dataclass
class Backend(ABC):
    """Each step leaves its work in its stage's folder, and raises Damaged for an unsound input.

    It returns the checksums of those of its files that its tasks have not put in the journal.
    """

    job: Job
    runner: Runner
    reporter: Reporter

    @abstractmethod
    def ingest(self, source: Source, cut: Cut) -> list[Receipt]:
        """Validate all of the input, and store what later steps need of it."""

    @abstractmethod
    def count(self, table: Table) -> tuple[list[Found], Checksums]:
        """Count values.

        A value's count is its earlier count and its fresh rows, or its rows in this input if those
        are more. It earns an id at the limit, but only in a run that adds ids and sees it, as its
        text is not carried. Otherwise its count stays below the limit.
        """

    @abstractmethod
    def rank(self, table: Table, ranks: Ranks) -> tuple[int, Checksums]:
        """Write the new ids and the pending values to the output. Returns their `entry_sum`."""

    @abstractmethod
    def encode(self, table: Table, sizes: Sequence[int]) -> Checksums:
        """Replace keys by ids, and group the rows by where they go."""

    @abstractmethod
    def waves(self, table: Table, sizes: Sequence[int]) -> list[Wave]:
        """The encoded rows, for the writer."""
