"""inspect, sample and verify."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Report
from sparkfit.base.units import human
from sparkfit.cli.command import Json, command, conclude, table, takes
from sparkfit.jobs.click_logs import describe
from sparkfit.preprocess.input.profiles import load_schema
from sparkfit.preprocess.schema import Schema
from sparkfit.storage.places import existing

_Folder = Annotated[str, typer.Argument(metavar="DIR")]


@command
def inspect(
    path: Annotated[str, typer.Argument(help="A file, or a folder of days.")],
    dataset: Annotated[str | None, takes("FILE", "The profile that names the columns.")] = None,
    save: Annotated[Path | None, takes("FILE", "Draft a data set profile, for --dataset.")] = None,
    label: Annotated[str | None, takes("NAME", "The column of 0 and 1, for the draft.")] = None,
    as_json: Json = False,
) -> None:
    """Report the layout, size and health of input files, from a sample."""
    from sparkfit.preprocess.input import inspection
    from sparkfit.preprocess.input.draft import draft, save_profile

    if dataset and label is not None:
        raise UsageError("--label is for a draft, and --dataset names its own. Drop one of them.")
    if dataset:
        found = inspection.inspect(path, schema=load_schema(dataset))
    elif save or label is not None:
        found = draft(path, label)
    else:
        found = inspection.inspect(path)
    if save:
        save_profile(found, save)
    summary, data = found.summary(), found.dataset
    values = (f"{sum(data.cardinalities(n)):,} at limit {n}" for n in (1, 3, 15))
    rows = [
        ("Files", f"{summary['files']:,}, {human(summary['stored_bytes'])}"),
        *(("Layout", layout) for layout in found.layouts),
        *(() if data.schema.is_criteo else _roles(data.schema)),
        ("Size", describe(data)),
        ("Splits", ", ".join(f"{k} {v:,}" for k, v in data.split_rows.items())),
        ("Read", "every row" if found.complete else f"{found.sampled_rows:,} rows"),
        ("Clicks", f"{found.click_rate:.1%}"),
        ("Ids", f"{', '.join(values)} ({data.basis})"),
    ]
    if not as_json:
        table(rows)
    flags = f"--dataset {shlex.quote(str(save))} --input {shlex.quote(path)} --output OUTPUT"
    saved = f"Saved. Check the file, then: sparkfit run {flags}" if save else ""
    conclude(Report.of(found.findings), as_json, saved, saved, **summary)


def _roles(schema: Schema) -> Iterator[tuple[str, str]]:
    yield "Label", schema.label
    kept = {"Kept": schema.keep} if schema.keep else {}
    for role, names in {"Dense": schema.dense, "Categorical": schema.categorical, **kept}.items():
        shown = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
        yield role, f"{len(names):,}: {shown}" if names else "0"


@command
def sample(
    directory: _Folder,
    rows: Annotated[int, takes("N", "Over all days.")] = 240_000,
    days: Annotated[int, takes("N")] = 24,
    seed: Annotated[int, takes("N")] = 0,
    as_json: Json = False,
) -> None:
    """Write Criteo-shaped day files to try things on."""
    from sparkfit.preprocess.input.criteo.sample import write_sample

    files = write_sample(directory, rows, days, seed)
    size = human(sum(file.stat().st_size for file in existing(files)))
    wrote = f"Wrote {rows:,} rows in {len(files)} days ({size})."
    then = f"Next: sparkfit run --input {shlex.quote(directory)} --output OUTPUT"
    conclude(Report(()), as_json, f"{wrote}\n{then}", rows=rows, files=list(map(str, files)))


@command
def verify(directory: _Folder, as_json: Json = False) -> None:
    """Check a finished data set, sparkfit's or NVIDIA's, before training."""
    from sparkfit.preprocess.output.verify import verify

    report = verify(directory)
    sure = all(each.severity == "info" and each.id != "no-checksums" for each in report.findings)
    passed = "Safe to train on." if sure else "No error was found, but read the notes above."
    conclude(report, as_json, passed, "Do not train on this.")
