"""What changed from one run of a job to another."""

import re
from dataclasses import dataclass

from sparkfit.base.redaction import shown
from sparkfit.runs.pairing import in_order, paired
from sparkfit.runs.run import Run, StageRun

# These differ from each run to the next, and nobody chose them.
_INCIDENTAL = re.compile(
    r"spark\.(app\.(id|\w+Time|attempt\.id|initial\..*)|driver\.(host|port|appUIAddress)"
    r"|eventLog\..*|repl\..*|ui\.proxyBase|org\.apache\.hadoop\.yarn\..*|yarn\.app\..*"
    r"|kubernetes\.(driver\.pod\.name|executor\.podNamePrefix)|databricks\.clusterUsageTags\..*"
    r"|sql\.(execution\..*id|warehouse\.dir)|authenticate\.secret)"
)
_PRIVATE = re.compile(r"(?<=/tmp/sparkfit\.)\w+")  # A bundle has a new folder for each run.


@dataclass(frozen=True)
class StageChange:
    """A stage of both runs, or of one. Each figure is the old and the new, or None for either."""

    label: str
    ids: tuple[int | None, ...]
    seconds: tuple[float | None, ...]
    tasks: tuple[int | None, ...]
    shuffle_written_bytes: tuple[int | None, ...]
    spilled_bytes: tuple[int | None, ...]


@dataclass(frozen=True)
class Comparison:
    """Two runs side by side. Each pair is the old value and the new, with None for a default."""

    logs: tuple[str, str]
    seconds: tuple[float, float]
    settings: dict[str, tuple[str | None, ...]]
    stages: tuple[StageChange, ...]


def compare(old: Run, new: Run) -> Comparison:
    confs = [{k: _PRIVATE.sub("*", v) for k, v in run.conf.values.items()} for run in (old, new)]
    settings = {
        key: tuple(shown(key, conf[key]) if key in conf else None for conf in confs)
        for key in sorted(confs[0].keys() | confs[1].keys())
        if confs[0].get(key) != confs[1].get(key) and not _INCIDENTAL.fullmatch(key)
    }
    before = paired(new, old)
    stages = [_change(stage.label, before.get(stage.id), stage) for stage in in_order(new)]
    gone = old.stages.keys() - {stage.id for stage in before.values()}
    stages += [_change(stage.label, stage, None) for stage in in_order(old) if stage.id in gone]
    return Comparison((old.log, new.log), (old.ms / 1000, new.ms / 1000), settings, tuple(stages))


def _change(label: str, *pair: StageRun | None) -> StageChange:
    return StageChange(
        label,
        ids=tuple(stage.id if stage else None for stage in pair),
        seconds=tuple(round(stage.ms / 1000, 3) if stage else None for stage in pair),
        tasks=tuple(stage.total.tasks if stage else None for stage in pair),
        shuffle_written_bytes=tuple(s.total.shuffle_written if s else None for s in pair),
        spilled_bytes=tuple(stage.total.spilled if stage else None for stage in pair),
    )
