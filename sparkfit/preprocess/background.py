"""Work of the driver's that mostly waits for the disk, while the cores do something else."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait


class Background:
    def __init__(self) -> None:
        self._threads, self._begun = ThreadPoolExecutor(), list[Future[None]]()

    def begin(self, action: Callable[..., None], *arguments: object) -> None:
        """This also raises the error of any earlier action that has failed."""
        for each in filter(Future.done, self._begun):
            each.result()
        self._begun.append(self._threads.submit(action, *arguments))

    def finish(self) -> None:
        """Wait for all actions, and then raise the first error."""
        begun, self._begun = self._begun, []
        wait(begun)
        for each in begun:
            each.result()
