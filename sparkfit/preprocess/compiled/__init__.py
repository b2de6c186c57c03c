"""Loops that numba compiles, for a job that is large enough to repay loading it.

An executor may lack numba, so each has a counterpart in numpy or pyarrow with the same result. This
file alone is loaded without it.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

STRIDE = 64  # The parsers of text read so many bytes at once, and so past its end.

_is_on = False


def is_on() -> bool:
    return _is_on


@contextmanager
def compiling(wanted: bool) -> Iterator[None]:
    """Within this, all threads of the process use the loops if that is wanted and possible."""
    global _is_on
    before, _is_on = _is_on, wanted and can_compile()
    try:
        yield
    finally:
        _is_on = before


@cache
def can_compile() -> bool:
    """Tell whether this Python has a numba that works. It refuses a numpy newer than itself."""
    with suppress(ImportError, OSError, AttributeError):
        numba = import_module("numba")
        return numba.version_info.short >= (0, 61) and not numba.config.DISABLE_JIT
    return False


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sparkfit")


def has_compiled_within(seconds: float) -> bool:
    with suppress(OSError, RuntimeError):  # There may be no such folder, or no home.
        return time.time() - cache_folder().stat().st_mtime < seconds
    return False


def with_twin(function: Callable[P, R]) -> Callable[P, R]:
    """While the loops are on, the function of the same name in twins.py stands in for this one."""

    @wraps(function)
    def either(*arguments: P.args, **options: P.kwargs) -> R:
        chosen: Callable[P, R] = getattr(_twins(), function.__name__) if _is_on else function
        return chosen(*arguments, **options)

    return either


@cache
def _twins() -> ModuleType:
    from sparkfit.preprocess.compiled import twins

    return twins
