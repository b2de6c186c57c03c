"""Small text files: those that ship with sparkfit, and those that people write."""

import codecs
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from sparkfit.errors import UsageError, unknown
from sparkfit.units import MIB, human

MAX_TEXT_BYTES = MIB

_PACKAGE = Path(__file__).parent
# A wheel has these folders inside the package; a checkout has them beside it.
_ROOT = _PACKAGE if (_PACKAGE / "profiles").is_dir() else _PACKAGE.parent
PROFILES = _ROOT / "profiles"
TEMPLATES = _ROOT / "templates"


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(raw) > MAX_TEXT_BYTES:
        raise UsageError(
            f"{path} is over {human(MAX_TEXT_BYTES)}, the limit for settings. Check the path."
        )
    return raw


def read_text(path: Path) -> str:
    raw = read_bytes(path)
    utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    if "\0" in text:
        raise UsageError(f"{path} is not a text file. Check the path, or save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Correct it there.") from None


def reject_unknown_keys(table: Mapping[str, Any], known: Collection[str], where: str) -> None:
    for key in table:
        if key not in known:
            raise UsageError(f"{where}: {unknown('key', key, known)}")
