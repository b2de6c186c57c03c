"""Reads the code cells of a Jupyter notebook as one program."""

import re
from pathlib import Path

import msgspec

from sparkfit.base.errors import UsageError
from sparkfit.base.files import MAX_TEXT_BYTES
from sparkfit.base.units import human
from sparkfit.configs.python.programs import Source, read_program
from sparkfit.configs.spec import Spec


class _Cell(msgspec.Struct):
    cell_type: str
    source: str | list[str] = ""


class _Notebook(msgspec.Struct):
    cells: list[_Cell]


def read_notebook(path: Path, text: str) -> list[Spec]:
    try:
        cells = msgspec.json.decode(text, type=_Notebook).cells
    except (msgspec.MsgspecError, RecursionError) as error:
        raise UsageError(f"{path} is not a whole notebook: {error}. Save it again.") from None
    sources = [
        # IPython's own lines, with their continuations, are not Python.
        Source(f"{path}:cell {number}:", re.sub(_MAGIC, _passed, "".join(cell.source)), True)
        for number, cell in enumerate(cells, 1)
        if cell.cell_type == "code"
    ]
    if sum(len(each.code) for each in sources) > MAX_TEXT_BYTES:
        raise UsageError(
            f"{path} has over {human(MAX_TEXT_BYTES)} of code, the limit. Give only the cells that "
            "set Spark up."
        )
    return read_program(sources)


_MAGIC = r"(?m)^([ \t]*)(?:\w+ *= *)?(?:!(?!=)|%%?[a-z])(?:.*\\\n)*.*"


def _passed(magic: re.Match[str]) -> str:
    return f"{magic[1]}pass" + "\n" * magic[0].count("\n")
