"""How many of each column's new values get an id, and how many are pending.

Values without an earlier id are ranked by falling count, and then by key. The first get the next
ids. Those after them are pending: the output keeps their keys and counts, and a later run that
extends it counts on from there.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sparkfit.preprocess.output.layout import Levels, values_in
from sparkfit.preprocess.records import Found, Job
from sparkfit.preprocess.settings import MAX_IDS, MOST_PENDING


@dataclass(frozen=True)
class Ranks:
    sizes: tuple[int, ...]  # each column's largest id
    pending: tuple[Levels, ...]
    forgotten: tuple[int, ...]  # the values that are past the bound on pending ones

    def last(self, column: int) -> int:
        """The rank of the last value that is pending."""
        return self.sizes[column] + values_in(self.pending[column])


def divide(job: Job, found: Sequence[Found]) -> Ranks:
    columns, limit = [], job.frequency_limit
    waiting = [Counter[int]() for _ in job.columns]
    for each in found:
        waiting[each.column].update(dict(each.levels))
    for levels, known in zip(waiting, job.earlier.sizes, strict=True):
        wanted = known + levels.pop(limit, 0)
        size = min(wanted, job.last_id)
        # A value that only the cap keeps out gets an id when it is next seen with room for it.
        levels[limit - 1] += wanted - size
        del levels[0]
        room, pending = min(MOST_PENDING, MAX_IDS - size), []
        for count, values in sorted(levels.items(), reverse=True):
            if taken := min(values, room):
                pending.append((count, taken))
                room -= taken
        columns.append((size, tuple(pending), levels.total() - values_in(pending)))
    return Ranks(*zip(*columns, strict=True))
