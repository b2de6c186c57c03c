"""How many slots a run had and used over time, in bounded room."""

from dataclasses import dataclass, field

MOST_SPANS = 1000


@dataclass(slots=True)
class Span:
    """A stretch of a run. The last two figures are sums over its milliseconds."""

    ms: int = 0
    busy: int = 0
    slots: int = 0


@dataclass
class Timeline:
    spans: list[Span] = field(default_factory=list)
    grain: int = 10  # What lasts fewer milliseconds than this is joined with its neighbours.

    def add(self, ms: int, busy: int, slots: int) -> None:
        self._append(Span(ms, ms * busy, ms * slots))
        while len(self.spans) > MOST_SPANS:
            finer, self.spans, self.grain = self.spans, [], self.grain * 2
            for span in finer:
                self._append(span)

    def _append(self, span: Span) -> None:
        if not self.spans or self.spans[-1].ms + span.ms > self.grain:
            self.spans.append(Span())
        last = self.spans[-1]
        last.ms += span.ms
        last.busy += span.busy
        last.slots += span.slots
