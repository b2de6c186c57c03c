"""A store answers slowly, but it answers many requests at once."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

AT_ONCE = 16  # assumed: so many requests of a few MiB keep a core busy
# Calls start this share of (a call's time / calls at once) apart. At 1, a slow one would delay all.
_SPACING = 0.6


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


def staggered(function: Callable[[T], R], items: Iterable[T], at_once: int) -> Iterator[R]:
    """As `ahead`, for calls that both compute and wait. In step, they would all wait together."""
    gap = 0.0

    def timed(item: T) -> R:
        nonlocal gap
        began, result = time.monotonic(), function(item)
        gap = (time.monotonic() - began) / at_once * _SPACING
        return result

    def spaced() -> Iterator[T]:
        last = 0.0
        for item in items:
            time.sleep(max(0, last + gap - time.monotonic()))
            last = time.monotonic()
            yield item

    return ahead(timed, spaced(), at_once)


def do_all(function: Callable[[T], object], items: Iterable[T], at_once: int = AT_ONCE) -> None:
    deque(ahead(function, items, at_once), maxlen=0)
