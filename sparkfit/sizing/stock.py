"""The memory that tasks would have without a plan: the site's, or else Spark's default."""

from sparkfit.base.units import MIB, round_up
from sparkfit.spark import Conf, Draft, Manager, keys


def heap(stock: Conf, manager: Manager, tasks: int) -> int:
    return _for_tasks(stock.size(manager.heap), stock, manager, tasks)


def overhead(stock: Conf, manager: Manager, tasks: int) -> int:
    """Only what the site sets, as Spark's default is mostly for a JVM, which tasks share."""
    by_factor = int(stock.number(f"{keys.OVERHEAD}Factor") * stock.size(keys.HEAP))
    size = stock.size(keys.OVERHEAD, by_factor) + stock.size(keys.PYTHON_MEMORY)
    return _for_tasks(size, stock, manager, tasks)


def keep_off_heap(draft: Draft, manager: Manager, tasks: int) -> None:
    if size := _for_tasks(draft.stock.off_heap, draft.stock, manager, tasks):
        why = "The site gives tasks this much memory off the heap, which its plugins may need."
        draft.put(keys.USE_OFF_HEAP, True, why)
        draft.put_size(keys.OFF_HEAP, size, why)


def _for_tasks(size: int, stock: Conf, manager: Manager, tasks: int) -> int:
    """An executor's `size`, enlarged where the plan gives an executor more tasks."""
    # By default a container has one core, and any other executor all of its machine's.
    cores = 1 if manager.has_containers else tasks
    cores = cores if manager.in_driver else stock.count(keys.CORES, cores)
    stock_tasks = max(1, cores // stock.count(keys.TASK_CPUS, 1))
    return round_up(size * max(tasks, stock_tasks) // stock_tasks, MIB)
