"""Reads spark-defaults.conf and other properties files."""

from pathlib import Path

from sparkfit.base.errors import UsageError
from sparkfit.base.properties import parse_properties, property_lines
from sparkfit.configs.encoding import BOM
from sparkfit.configs.origins import Origin
from sparkfit.configs.spec import Spec

# Spark trims blanks and control characters from each value, but keeps line ends.
_TRIMMED = "".join(map(chr, range(33))).replace("\r", "").replace("\n", "")


def read_conf(path: Path, text: str) -> Spec:
    try:
        entries, lines = parse_properties(text), property_lines(text)
    except UsageError as error:
        raise UsageError(f"{path}, {error}") from None
    spec = Spec(f"{path}:1", loads_defaults=False)
    for key, value in entries.items():
        # Java makes a key of a byte-order mark. `check_encoding` says whether that loses a setting.
        if not key.startswith(BOM):
            spec.put(key, value.strip(_TRIMMED), Origin(f"{path}:{lines[key]}"))
    return spec
