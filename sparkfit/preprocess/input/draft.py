"""Draft a data set profile for some click logs, and save it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import tomli_w

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding
from sparkfit.base.units import MIB
from sparkfit.preprocess.input.inspection import Inspection, inspect
from sparkfit.preprocess.input.layout import NoRows
from sparkfit.preprocess.input.named import csv_reader
from sparkfit.preprocess.input.named.layout import sniff
from sparkfit.preprocess.input.named.roles import guess
from sparkfit.preprocess.input.pieces import Piece
from sparkfit.preprocess.input.rows import BadInput, with_line_number
from sparkfit.preprocess.input.source import InputFile, reading
from sparkfit.preprocess.input.split_folders import split_days
from sparkfit.preprocess.schema import CRITEO

_SAMPLE_BYTES, _SAMPLE_ROWS = 4 * MIB, 20_000
_LIMITS = (1, 3, 15)


def draft(path: str, label: str | None = None) -> Inspection:
    """Inspect the input as Criteo's logs or, if it is not that, with columns that are guessed."""
    if label is None:
        with suppress(UsageError):
            return inspect(path)
    with reading(path) as root:
        schema, left_out = guess(*_sample(root), label)
    found = inspect(path, schema=schema)
    notes = (
        Finding.info("column-left-out", f"{n!r} is left out: {why}.") for n, why in left_out.items()
    )
    return replace(found, findings=(*found.findings, *notes))


def _sample(root: Path) -> tuple[Path, dict[str, pa.Array]]:
    """The first rows of the last file that has any, as the newest columns are the ones in use."""
    for path in (path for _, files in reversed(split_days(root, None).train) for path in files):
        try:
            encoding, layout = sniff(path, None)
            if encoding == "parquet":
                with path.open("rb") as raw:
                    batch = next(pq.ParquetFile(raw).iter_batches(_SAMPLE_ROWS), None)
                columns = batch.columns if batch else []
            else:
                file = InputFile(str(path), 0, path.stat().st_size, 0, encoding, layout, CRITEO)
                with path.open("rb") as raw:
                    found = csv_reader.blocks(Piece.whole(file), raw, _SAMPLE_BYTES)
                    columns = next(found).columns
        except NoRows:
            continue
        except BadInput as error:
            raise UsageError(with_line_number(error.row).message) from None
        except pa.ArrowException as error:
            raise UsageError(f"{path} is damaged ({error}). Download it again.") from None
        if columns and len(columns[0]):
            return path, dict(zip(layout.names, columns, strict=True))
    raise UsageError(f"{root} has no row with as many fields as its header. Give CSV or Parquet.")


def save_profile(found: Inspection, path: Path) -> None:
    """Write the profile. Another file of that name may have been edited, so it is refused."""
    text = "".join(_profile(found)).encode()
    if path.suffix.lower() != ".toml":
        raise UsageError(f"--dataset would not take {path} for a profile. End its name in .toml.")
    if path.exists() and path.read_bytes() != text:
        raise UsageError(f"{path} exists, and may have been edited. Delete it, or name another.")
    path.write_bytes(text)


def _profile(found: Inspection) -> Iterator[str]:
    dataset, schema = found.dataset, found.dataset.schema
    yield "format = 1\n\n# The sizes are used only for a plan that has no --input.\n"
    yield f"day_rows = {[max(1, rows) for rows in dataset.day_rows]}\n"
    yield f"text_bytes = {dataset.text_bytes}\n"
    for limit in _LIMITS:
        yield f"cardinalities.{limit} = {list(dataset.cardinalities(limit))}\n"
    if not schema.is_criteo:
        yield "\n# Check each column's role. Those that are not named are ignored.\n"
        roles = ["label", "dense", "categorical", "dense_transform"]
        roles += [role for role in ("keep", "verbatim") if getattr(schema, role)]
        yield tomli_w.dumps({"columns": {role: getattr(schema, role) for role in roles}})
        for note in (each.message for each in found.findings if each.id == "column-left-out"):
            yield f"# {''.join(filter(str.isprintable, note))}\n"
