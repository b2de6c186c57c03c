"""A store answers slowly, but it answers many requests at once."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

AT_ONCE = 16  # assumed: so many requests of a few MiB keep a core busy


def ahead(function: Callable[[T], R], items: Iterable[T], at_once: int = AT_ONCE) -> Iterator[R]:
    """As `map`, with up to so many calls under way, or waiting for their result to be taken."""
    if at_once == 1:
        yield from map(function, items)
        return
    pending = deque[Future[R]]()
    with ThreadPoolExecutor(at_once) as threads:
        for item in items:
            pending.append(threads.submit(function, item))
            if len(pending) == at_once:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def do_all(function: Callable[[T], object], items: Iterable[T], at_once: int = AT_ONCE) -> None:
    deque(ahead(function, items, at_once), maxlen=0)
