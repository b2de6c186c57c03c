"""sparkfit's own code as an archive, so that no host of a cluster needs it installed."""

import io
import zipfile
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


def code_archive() -> bytes:
    """The package's .py files as a zip for --py-files. The same code gives the same bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(_PACKAGE.rglob("*.py")):
            # A bare ZipInfo has a fixed date and no compression, which would vary with zlib.
            entry = zipfile.ZipInfo(f"sparkfit/{path.relative_to(_PACKAGE).as_posix()}")
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, path.read_bytes())
    return buffer.getvalue()
