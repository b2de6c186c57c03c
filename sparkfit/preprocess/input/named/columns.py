"""The parser for the columns that a profile names: it validates them and turns them into Rows.

A categorical value is its text, unless its column is respelt. An integer's text is its decimal
digits, so the integer 7 in Parquet and the field 7 in CSV are one value, and 07 is another.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sparkfit.preprocess.input import cells
from sparkfit.preprocess.input.cells import Faults, Verdict
from sparkfit.preprocess.input.named import kept
from sparkfit.preprocess.input.named.rows import NamedRows
from sparkfit.preprocess.input.named.spelling import respell
from sparkfit.preprocess.input.rows import Values
from sparkfit.preprocess.input.source import InputFile
from sparkfit.preprocess.kernels import Texts
from sparkfit.preprocess.schema import MAX_VALUE_BYTES, Spelling

# Measured: finding a block's distinct values pays only if few of its first cells are distinct.
_GLANCE_ROWS, _REPEATING = 2048, 0.95


def from_columns(
    columns: Sequence[pa.Array], file: InputFile, dense_dtype: str
) -> tuple[NamedRows, Faults]:
    """Convert the schema's columns into valid rows and the others' faults.

    `dense_dtype` is the output's type, which a dense value must fit.
    """
    schema, count, values = file.schema, len(columns[0]), list[Values]()
    dense, shape = np.empty((len(schema.dense), count)), (len(schema.categorical), count)
    present, places = np.empty(shape, np.bool_), np.empty(shape, np.uint32)
    rows = NamedRows(np.empty(count, np.uint8), dense, present, places=places)
    named = dict(zip(schema.names, map(cells.plain, columns, schema.names), strict=True))

    def verdicts() -> Iterator[Verdict]:
        found = labels(label := named[schema.label])
        rows.labels[:] = found == 1
        yield schema.label, label, (found != 0) & (found != 1), "0, 1, true or false"
        for at, name in enumerate(schema.dense):
            dense[at] = cells.numbers(column := named[name])
            yield name, column, np.isinf(dense[at]), "a finite number"
            if schema.dense_transform == "none":  # A logarithm always fits.
                most = float(np.finfo(dense_dtype).max)
                wanted = f"within ±{most:g}, as {dense_dtype} needs under dense_transform 'none'"
                yield name, column, abs(dense[at]) > most, wanted
        for at, (name, spelling) in enumerate(zip_longest(schema.categorical, file.spellings)):
            column = named[name]
            if file.layout.padded and name not in schema.verbatim:
                column = cells.trimmed(column)
            yield from _categorical(name, column, spelling, places[at], present[at], values)
        for name in schema.keep:
            wanted = "a number, a boolean or a time of ISO 8601"
            yield name, named[name], kept.invalid(named[name]), wanted

    is_valid, faults = cells.judge(verdicts(), len(rows))
    # A row that is set aside must not decide a kept column's type.
    carried = tuple(kept.parse(name, named[name].filter(is_valid)) for name in schema.keep)
    return replace(rows[is_valid] if faults else rows, values=tuple(values), kept=carried), faults


def labels(column: pa.Array) -> NDArray[np.float64]:
    """Convert a plain column as `cells.numbers` does, and also the words true and false."""
    return cells.numbers(cells.as_digits(column) if column.type == pa.string() else column)


def _digits(floats: pa.Array) -> int:
    return int(np.finfo(f"f{floats.type.byte_width}").nmant) + 1


def loses_digits(column: pa.Array) -> NDArray[np.bool_]:
    """Mark the cells that are floats too large to hold every integer."""
    if not pa.types.is_floating(column.type):
        return np.zeros(len(column), np.bool_)
    return np.asarray(abs(cells.numbers(column)) >= 2 ** _digits(column))


def _categorical(
    name: str,
    column: pa.Array,
    spelling: Spelling | None,
    places: NDArray[np.uint32],
    present: NDArray[np.bool_],
    values: list[Values],
) -> Iterator[Verdict]:
    """Fill `places` and `present`, and append the column's values to `values`."""
    exact = column
    if pa.types.is_floating(column.type):  # pandas saves integers so when some are missing.
        numbers = cells.numbers(column)
        whole = (np.floor(numbers) == numbers) & ~loses_digits(column)
        wanted = f"a whole number below 2^{_digits(column)}, past which a float loses digits"
        yield name, column, ~whole & ~np.isnan(numbers), wanted
        exact = pa.array(np.where(whole, numbers, 0).astype(np.int64), mask=~whole)
    codes = np.arange(len(exact))
    if len(pc.unique(first := exact[:_GLANCE_ROWS].drop_null())) <= _REPEATING * len(first):
        encoded = pc.dictionary_encode(exact, null_encoding="encode")
        exact, codes = encoded.dictionary, encoded.indices.to_numpy()
    strings = exact.cast(pa.large_string())
    texts = Texts.of(strings.fill_null("") if strings.null_count else strings)
    if spelling:
        texts, has_lost_digits = respell(texts, spelling)
        yield name, column, has_lost_digits[codes], "a whole number with all of its digits"
    values.append(Values(texts.keys(), texts))
    lengths = texts.lengths

    present[:], places[:] = (lengths > 0)[codes], codes
    if (too_long := lengths > MAX_VALUE_BYTES).any():
        yield name, column, too_long[codes], f"within the limit of {MAX_VALUE_BYTES:,} bytes"
    with suppress(pa.ArrowInvalid):
        texts.arrow().validate(full=True)
        return
    raw = texts.arrow().view(pa.large_binary()).to_pylist()
    foreign = np.array([each.decode(errors="ignore").encode() != each for each in raw])
    yield name, column, foreign[codes], "UTF-8 text"
