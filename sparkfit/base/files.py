"""Reads small files: those that ship with sparkfit, and those that people write.

The job's driver and executors import this module without sparkfit's other dependencies, so each
library is imported by the function that needs it.
"""

import io
import re
import reprlib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, Literal, Protocol, TypeVar, get_type_hints

from sparkfit.base.errors import UsageError, unknown
from sparkfit.base.units import MIB, human

MAX_TEXT_BYTES = MIB
# A profile's name is printed in reports and scripts, so it has no control character or line break.
NAME_PATTERN = r"\A[^\x00-\x1f\x7f-\x9f\u2028-\u202e\ud800-\udfff]{1,100}\Z"
_Schema = TypeVar("_Schema")

_PACKAGE = Path(__file__).parents[1]
# A wheel has these folders inside the package; a checkout has them beside it.
_ROOT = _PACKAGE if (_PACKAGE / "profiles").is_dir() else _PACKAGE.parent
PROFILES = _ROOT / "profiles"
TEMPLATES = _ROOT / "templates"


class _Readable(Protocol):
    def open(self, mode: Literal["rb"], /) -> IO[bytes]: ...


def read_bytes(path: _Readable, limit: int = MAX_TEXT_BYTES) -> bytes:
    """Return a file's bytes, or raise UsageError if it is unreadable or too large for settings."""
    try:
        with path.open("rb") as file:
            raw = file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(raw) > limit:
        raise UsageError(f"{path} is over {human(limit)}, the limit for settings. Check the path.")
    return raw


def read_text(path: Path) -> str:
    return decode(read_bytes(path))


def decode(raw: bytes) -> str:
    """Return text with `\\n` line ends. It is UTF-8, unless a byte-order mark says otherwise.

    A byte that does not fit becomes U+FFFD, as it does when Spark reads a conf file.
    """
    import webencodings

    return io.StringIO(webencodings.decode(raw, "utf-8")[0], newline=None).read()


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file. Those that ship are UTF-8, so they need no decoding library."""
    raw = read_bytes(path)
    try:
        table = tomllib.loads(raw.decode() if PROFILES in path.parents else decode(raw))
        # A stray byte is harmless in a comment, but would change a name.
        if "\ufffd" in repr(table) and "\ufffd".encode() not in raw:
            raise UsageError(f"{path} has a key or a value that is not UTF-8. Save it as UTF-8.")
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        fix = "Correct it there or, if it looks right, save it as UTF-8."
        raise UsageError(f"{path} is not valid TOML: {error}. {fix}") from None
    return table


def validated(table: Mapping[str, Any], schema: type[_Schema], where: str, *others: str) -> _Schema:
    """Convert a TOML table to the msgspec Struct `schema`, or say which key is wrong.

    Each field is annotated with a `Meta` whose description tells the user what to write. `others`
    are keys that the caller has taken out of the table, and may be suggested for a misspelt one.
    """
    import msgspec

    try:
        return msgspec.convert(table, schema)
    except msgspec.ValidationError as error:
        # msgspec names the key only in its message, as "field `key`" or "at `$.key[0]`".
        key = re.findall(r"(?:field `|`\$\.)([^`\[]*)", str(error))[-1]
    fields = get_type_hints(schema, include_extras=True)
    if key not in fields:
        raise UsageError(f"{where}: {unknown('key', key, [*fields, *others])}")
    found = reprlib.repr(table[key]) if key in table else "missing"
    raise UsageError(f"{where}: {key} is {found}. {fields[key].__metadata__[-1].description}")
