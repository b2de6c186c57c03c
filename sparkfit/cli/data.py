"""inspect, sample and verify."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Report
from sparkfit.base.units import human
from sparkfit.cli.command import Json, command, conclude, print_json, table
from sparkfit.jobs.click_logs import describe
from sparkfit.preprocess.input.profiles import load_schema
from sparkfit.preprocess.schema import Schema


@command
def inspect(
    path: Annotated[str, typer.Argument(help="A file, or a folder of days.")],
    dataset: Annotated[
        str | None, typer.Option(metavar="FILE", help="The profile that names the columns.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draft a data set profile, for --dataset.")
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column of 0 and 1, for the draft.")
    ] = None,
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
    summary, report, schema = found.summary(), Report.of(found.findings), found.dataset.schema
    if save:
        save_profile(found, save)
    if as_json:
        print_json(summary, report.findings)
        raise typer.Exit(0 if report.ok else 1)
    values = (f"{sum(found.dataset.cardinalities(n)):,} at limit {n}" for n in (1, 3, 15))
    table(
        [
            ("Files", f"{summary['files']:,}, {human(summary['stored_bytes'])}"),
            *(("Layout", layout) for layout in found.layouts),
            *(() if schema.is_criteo else _roles(schema)),
            ("Size", describe(found.dataset)),
            ("Splits", ", ".join(f"{k} {v:,}" for k, v in found.dataset.split_rows.items())),
            ("Read", "every row" if found.complete else f"{found.sampled_rows:,} rows"),
            ("Clicks", f"{found.click_rate:.1%}"),
            ("Ids", f"{', '.join(values)} ({found.dataset.basis})"),
        ]
    )
    flags = f"--dataset {shlex.quote(str(save))} --input {shlex.quote(path)} --output OUTPUT"
    saved = f"Saved. Check the file, then: sparkfit run {flags}" if save else ""
    conclude(report, False, saved, saved)


def _roles(schema: Schema) -> list[tuple[str, str]]:
    def listed(names: Sequence[str]) -> str:
        return f"{len(names):,}: {', '.join(names[:8])}{', ...' if len(names) > 8 else ''}".rstrip(
            ": "
        )

    roles = [("Dense", listed(schema.dense)), ("Categorical", listed(schema.categorical))]
    if schema.keep:
        roles.append(("Kept", listed(schema.keep)))
    return [("Label", schema.label), *roles]


@command
def sample(
    directory: Annotated[Path, typer.Argument(metavar="DIR")],
    rows: Annotated[int, typer.Option(metavar="N", help="Over all days.")] = 240_000,
    days: Annotated[int, typer.Option(metavar="N")] = 24,
    seed: Annotated[int, typer.Option(metavar="N")] = 0,
    as_json: Json = False,
) -> None:
    """Write Criteo-shaped day files to try things on."""
    from sparkfit.preprocess.input.criteo.sample import write_sample

    files = write_sample(directory, rows, days, seed)
    if as_json:
        print_json({"rows": rows, "files": list(map(str, files))}, ())
        return
    size, folder = human(sum(file.stat().st_size for file in files)), shlex.quote(str(directory))
    print(f"Wrote {rows:,} rows in {len(files)} days ({size}).")
    print(f"Next: sparkfit run --input {folder} --output OUTPUT")


@command
def verify(
    directory: Annotated[Path, typer.Argument(metavar="DIR")], as_json: Json = False
) -> None:
    """Check a finished data set, sparkfit's or NVIDIA's, before training."""
    from sparkfit.preprocess.output.verify import verify

    report = verify(directory)
    sure = all(each.severity == "info" and each.id != "no-checksums" for each in report.findings)
    passed = "Safe to train on." if sure else "No error was found, but read the notes above."
    conclude(report, as_json, passed, "Do not train on this.")
