"""One process at a time: by `flock` on a disk, and by a lease in a store."""

import fcntl
import os
import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from sparkfit.base.errors import SparkfitError
from sparkfit.base.findings import Finding
from sparkfit.storage.files import remove
from sparkfit.storage.places import Place, StorePath, existing

_FLOCK_SECONDS = 2  # A run that was just killed may still hold the lock.
RENEW_SECONDS, LEASE_SECONDS = 3, 30


class Lock(NamedTuple):
    descriptors: tuple[int, ...] = ()  # A process that inherits these holds the lock as it lives.
    check: Callable[[], None] = lambda: None  # It raises if the lock has been lost.
    stop_renewing: Callable[[], None] = lambda: None  # This comes before its folder is deleted.


def locked(path: Place, tell: Callable[[Finding], object]) -> AbstractContextManager[Lock]:
    """`tell` hears of a wait that may be long."""
    return _lease(path, tell) if isinstance(path, StorePath) else _flock(path)


def _taken(path: Place) -> SparkfitError:
    fix = "Wait for it, stop it, or name another output."
    return SparkfitError(f"Another run is writing this output (it holds {path}). {fix}")


@contextmanager
def _flock(path: Path) -> Iterator[Lock]:
    deadline = time.monotonic() + _FLOCK_SECONDS
    while time.monotonic() < deadline:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The previous holder may have deleted the file after we opened it.
                is_held = os.path.samestat(os.fstat(file.fileno()), path.stat())
            except (BlockingIOError, FileNotFoundError):
                is_held = False
            if is_held:
                yield Lock((file.fileno(),))
                return
        time.sleep(0.1)
    raise _taken(path)


@contextmanager
def _lease(folder: StorePath, tell: Callable[[Finding], object]) -> Iterator[Lock]:
    """The holder writes its object again and again, for as long as that is there.

    Whoever takes a lapsed lease over deletes that object, and so tells a holder that was stalled.
    """
    own, ended, is_lost = _acquire(folder, tell), threading.Event(), False
    first_seen, renewed, turn = dict[StorePath, int](), time.time(), threading.Lock()

    def renew() -> None:
        nonlocal renewed, is_lost
        with turn:
            began, others = time.time(), _times(folder)
            is_lost = is_lost or not others.pop(own, None) or _any_renewed(first_seen, others)
            if not is_lost:
                own.write_bytes(b"")
                renewed = began

    def keep_renewing() -> None:
        while not (ended.wait(RENEW_SECONDS) or is_lost):
            with suppress(SparkfitError):  # The job's own requests will meet the same fault.
                renew()

    def check() -> None:
        # The monotonic clock would not count the time for which the machine was suspended.
        if time.time() - renewed > LEASE_SECONDS / 2:
            renew()
        if is_lost:
            cause = f"Another run took this output over, as this one was late to renew {folder}."
            raise SparkfitError(f"{cause} Once that run has ended, the same command resumes.")

    def stop_renewing() -> None:
        ended.set()
        thread.join()

    (thread := threading.Thread(target=keep_renewing, daemon=True)).start()
    try:
        yield Lock((), check, stop_renewing)
    finally:
        stop_renewing()
        with suppress(SparkfitError):  # It lapses by itself.
            remove(existing([own]))


def _acquire(folder: StorePath, tell: Callable[[Finding], object]) -> StorePath:
    """Write an object, and list the folder. Of two that do so, at least one sees the other.

    Only the store's own clock is read, so those of the hosts need not agree.
    """
    first_seen = dict[StorePath, int]()
    while True:
        (own := folder / uuid.uuid4().hex).write_bytes(b"")
        others = _times(folder)
        now = others.pop(own, 0)
        live = {path: at for path, at in others.items() if at > now - LEASE_SECONDS * 10**9}
        if now and not live:
            remove(others)
            return own
        remove([own])
        if live and not first_seen:
            lapses = f"If that run was killed, its lease lapses within {LEASE_SECONDS} s."
            tell(Finding.info("lease-held", f"A run has a lease on this output. {lapses}"))
        if _any_renewed(first_seen, live):
            raise _taken(folder)
        time.sleep(random.uniform(0.2, 0.6) * RENEW_SECONDS)


def _any_renewed(first_seen: dict[StorePath, int], times: dict[StorePath, int]) -> bool:
    """Only a living holder writes the same object twice."""
    return any(first_seen.setdefault(path, at) != at for path, at in times.items())


def _times(folder: StorePath) -> dict[StorePath, int]:
    return {path: path.stat().exact_ns for path in folder.iterdir()}
