"""Which stage of one run does the same as which of another.

Their numbers do not tell: adaptive execution submits stages when others end, and leaves some out.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable

from sparkfit.runs.run import Run, StageRun

_SHARED = 0.5  # assumed: runs of one job spend this share of their tasks' time in paired stages


def in_order(run: Run) -> list[StageRun]:
    """The stages that ran a task, in the order in which they began."""
    stages = (stage for stage in run.stages.values() if stage.total.tasks)
    return sorted(stages, key=lambda stage: (stage.began, stage.id))


def paired(run: Run, other: Run) -> dict[int, StageRun]:
    """For the ids of the run's stages, the other's stages that do the same, where it has one."""
    pairs = dict[int, StageRun]()

    def pair_by(key: Callable[[StageRun], Hashable], order: Callable[[StageRun], int]) -> None:
        taken = {each.id for each in pairs.values()}
        free = defaultdict[Hashable, deque[StageRun]](deque)
        for stage in sorted(in_order(other), key=order):
            if stage.id not in taken:
                free[key(stage)].append(stage)
        for stage in sorted(in_order(run), key=order):
            if stage.id not in pairs and free[key(stage)]:
                pairs[stage.id] = free[key(stage)].popleft()

    pair_by(lambda stage: (stage.verbs, stage.table_names), lambda stage: stage.began)
    # A folder may be named after its date or its size, and a table's rank by size still holds.
    pair_by(lambda stage: stage.verbs, lambda stage: -sum(stage.tables.values()))
    return pairs


def is_same_job(run: Run, other: Run) -> bool:
    pairs = paired(run, other)
    ours = sum(run.stages[id].total.ms for id in pairs)
    theirs = sum(stage.total.ms for stage in pairs.values())
    return ours >= run.total.ms * _SHARED and theirs >= other.total.ms * _SHARED
