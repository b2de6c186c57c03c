"""How many of each column's new values get an id, and what a run says of those that get none.

Values without an earlier id are ranked by falling count, and then by key. The first get the next
ids. Those after them are pending: the output keeps their keys and counts, and a later run that
extends it counts on from there.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from sparkfit.base.findings import Finding
from sparkfit.preprocess.backend import Written
from sparkfit.preprocess.knobs import MAX_IDS, MOST_PENDING
from sparkfit.preprocess.output.layout import values_in
from sparkfit.preprocess.output.manifest import Manifest
from sparkfit.preprocess.records import Found, Job, Ranks, Table

_COLLAPSED = 0.5  # assumed: a column has collapsed if more of its values get id 0
_MOST_UNSEEN = 0.99  # assumed: if more of a column's values are new, their spelling has changed


def divide(job: Job, found: Sequence[Found]) -> Ranks:
    columns, limit = [], job.frequency_limit
    waiting = [Counter[int]() for _ in job.columns]
    for each in found:
        waiting[each.column].update(dict(each.levels))
    for levels, known in zip(waiting, job.earlier.sizes, strict=True):
        wanted = known + levels.pop(limit, 0)
        size = min(wanted, job.last_id)
        # A value that only the cap keeps out gets an id when it is next seen with room for it.
        levels[limit - 1] += wanted - size
        del levels[0]
        room, pending = min(MOST_PENDING, MAX_IDS - size), []
        for count, values in sorted(levels.items(), reverse=True):
            if taken := min(values, room):
                pending.append((count, taken))
                room -= taken
        columns.append((size, tuple(pending), levels.total() - values_in(pending)))
    return Ranks(*zip(*columns, strict=True))


def count_notes(job: Job, ranks: Ranks, earlier: Manifest | None) -> Iterator[Finding]:
    """Say where counts were lost, as a value may then get its id later than in one run."""
    if job.adds_ids and earlier and not earlier.has_counts and job.frequency_limit > 1:
        message = f"The output {job.earlier.folder} is of format {earlier.format}, which has no"
        message += " counts of the values short of the frequency limit. They count from this run."
        fix = "To count the earlier days too, give them in this input."
        yield Finding.info("counts-dropped", message, fix)
    names = zip(job.schema.categorical, ranks.forgotten, strict=True)
    if lost := ", ".join(f"{name} {values:,}" for name, values in names if values):
        message = f"A column carries the counts of at most {MOST_PENDING:,} values that have no id."
        message += f" So many of the rarest were dropped, and start from 0 under --extend: {lost}."
        # Criteo's whole set always passes the bound, and is seldom extended.
        is_expected = job.schema.is_criteo and not earlier
        fix = "A lower --frequency-limit leaves fewer values without an id."
        yield Finding("counts-dropped", "info" if is_expected else "warning", message, fix)


def shares_without_id(present: Iterable[int], parts: Iterable[Written]) -> tuple[float, ...]:
    """For each column, the share of so many present values that got id 0 in these parts."""
    given = map(sum, zip(*(each.with_ids for each in parts), strict=True))
    return tuple((n - ids) / max(1, n) for n, ids in zip(present, given, strict=True))


def collapsed(
    job: Job, table: Table, ranks: Ranks, found: Sequence[Found], written: Sequence[Written]
) -> list[Finding]:
    """Name the columns in which most of the values that are present got id 0."""
    deciding = (each for each in written if each.split == "train" or table.deciding == table.rows)
    present = [sum(each.present for each in found if each.column == c) for c in job.columns]
    shares = shares_without_id(present, deciding)
    if not (columns := [column for column in job.columns if shares[column] > _COLLAPSED]):
        return []
    named = ", ".join(f"{job.schema.categorical[c]} {shares[c]:.0%}" for c in columns)
    message = f"Most values of these columns got id 0, so a model cannot tell them apart: {named}."
    if not job.adds_ids:
        fix = "Give --extend, so that new values get ids."
    elif any(ranks.sizes[column] == job.last_id for column in columns):
        fix = f"Raise --max-ids, which is {job.last_id + 1}, or leave those columns out."
    else:
        fix = f"Lower --frequency-limit, which is {job.frequency_limit}, or give more days."
    # On part of Criteo's rows, NVIDIA's result has such columns too.
    return [Finding("ids-collapsed", "info" if job.schema.is_criteo else "warning", message, fix)]


def unseen_note(job: Job, table: Table, ranks: Ranks, shares: Sequence[float]) -> Finding:
    added = sum(ranks.sizes) - sum(job.earlier.sizes)
    worst = sorted(zip(shares, job.schema.categorical, strict=True), reverse=True)[:3]
    listed = ", ".join(f"{name} {share:.1%}" for share, name in worst)
    message = f"The ids of {job.earlier.folder} were kept, and {added:,} were added."
    if any(shares):
        message += f" The largest shares of values that have no id, and so got 0: {listed}."
    if job.adds_ids and (held_out := table.rows - table.deciding):
        message += f" The {held_out:,} held-out rows were not counted; --holdout 0 counts them."
    if any(s > _MOST_UNSEEN and size for s, size in zip(shares, job.earlier.sizes, strict=True)):
        fix = "Check that these columns hold the same kind of value as before."
        return Finding.warning("values-unseen", message, fix)
    return Finding.info("values-unseen", message)
