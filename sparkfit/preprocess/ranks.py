"""How many of each column's new values get an id, and how many are pending.

Values without an earlier id are ranked by falling count, and then by key. The first get the next
ids. Those after them are pending: the output keeps their keys and counts, and a later run that
extends it counts on from there.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sparkfit.preprocess.output.layout import Levels, values_in
from sparkfit.preprocess.settings import MAX_IDS, MOST_PENDING


@dataclass(frozen=True)
class Ranks:
    sizes: tuple[int, ...]  # each column's largest id
    pending: tuple[Levels, ...]
    forgotten: tuple[int, ...]  # the values that are past the bound on pending ones

    def last(self, column: int) -> int:
        """The rank of the last value that is pending."""
        return self.sizes[column] + values_in(self.pending[column])


def divide(found: Sequence[Levels], earlier: Sequence[int], limit: int, last_id: int) -> Ranks:
    """`found` has each column's new values, with those that reach the limit counted at it."""

    def columns() -> Iterator[tuple[int, Levels, int]]:
        for levels, known in zip(found, earlier, strict=True):
            waiting = Counter(dict(levels))
            wanted = known + waiting.pop(limit, 0)
            size = min(wanted, last_id)
            # A value that only the cap keeps out gets an id when it is next seen with room for it.
            waiting[limit - 1] += wanted - size
            del waiting[0]
            room, pending = min(MOST_PENDING, MAX_IDS - size), []
            for count, values in sorted(waiting.items(), reverse=True):
                if taken := min(values, room):
                    pending.append((count, taken))
                    room -= taken
            yield size, tuple(pending), waiting.total() - values_in(pending)

    return Ranks(*zip(*columns(), strict=True))
