"""The live files of a Delta or Iceberg table, whose folder keeps those of earlier versions too.

Each library is shown only the table's metadata, through `storage`, and so needs no credentials.
"""

import json
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote

from sparkfit.base.errors import SparkfitError, UsageError
from sparkfit.storage.files import copy
from sparkfit.storage.locations import is_url
from sparkfit.storage.places import Place, each_near, files_in, name_in, place

_DELTA_LOG = "_delta_log"


def live_files(folder: Place) -> dict[Place, int] | None:
    """Each one's size, or None if the folder is no such table."""
    if (folder / _DELTA_LOG).is_dir():
        kind, read = "a Delta", _delta
    elif files_in(folder, "metadata/*.metadata.json*"):
        kind, read = "an Iceberg", _iceberg
    else:
        return None
    try:
        return read(folder)
    except ImportError as error:
        cause = f"{folder} is {kind} table, and it takes {error.name} to find its live files"
        fix = f"Run pip install {str(error.name).partition('.')[0]}"
    except SparkfitError:
        raise
    except Exception as error:  # Each library has errors of its own.
        said = (str(error) or type(error).__name__).splitlines()[0].rstrip(".")
        cause, fix = f"{folder} is {kind} table whose metadata cannot be read: {said}", "Mend it"
    raise UsageError(f"{cause}. {fix}, or state the table's size with --input-size.")


def _delta(folder: Place) -> dict[Place, int]:
    import pyarrow as pa
    from deltalake import DeltaTable

    log, checkpoint = folder / _DELTA_LOG, 0
    with suppress(FileNotFoundError):
        checkpoint = json.loads((log / "_last_checkpoint").read_bytes())["version"]
    needed = [f for f in files_in(log, "[0-9]*") if _version(f) >= checkpoint]
    needed += [*files_in(log, "_last_checkpoint"), *files_in(log, "_sidecars/*")]
    with tempfile.TemporaryDirectory(prefix="sparkfit-") as local:
        Path(local, _DELTA_LOG, "_sidecars").mkdir(parents=True)
        list(each_near(folder, lambda f: copy([f], Path(local, name_in(folder, f))), needed))
        added = pa.table(DeltaTable(local).get_add_actions())
    names = map(unquote, added["path"].to_pylist())
    paths = (place(n) if is_url(n) or n.startswith("file:") else folder / n for n in names)
    return dict(zip(paths, added["size_bytes"].to_pylist(), strict=True))


def _iceberg(folder: Place) -> dict[Place, int]:
    """Without the table's catalogue, its current version is taken to be the latest."""
    from pyiceberg.manifest import DataFileContent
    from pyiceberg.serializers import FromInputFile

    def file(path: Place) -> SimpleNamespace:
        return SimpleNamespace(location=str(path), open=lambda **_: path.open("rb"))

    def where(location: str) -> Place:
        """The metadata names files by the place that the table had when they were written."""
        below = location.removeprefix(table.location.rstrip("/"))
        return place(location) if below == location else folder / below.lstrip("/")

    versions = files_in(folder, "metadata/*.metadata.json*")
    latest = max(versions, key=lambda each: (_version(each), each.stat().st_mtime_ns))
    table = FromInputFile.table_metadata(file(latest))
    io = SimpleNamespace(new_input=lambda location: file(where(location)))
    manifests = snapshot.manifests(io) if (snapshot := table.current_snapshot()) else []
    entries = each_near(folder, lambda manifest: manifest.fetch_manifest_entry(io), manifests)
    files = (entry.data_file for some in entries for entry in some)
    return {
        where(f.file_path): f.file_size_in_bytes for f in files if f.content == DataFileContent.DATA
    }


def _version(file: Place) -> int:
    return int(match[1]) if (match := re.match(r"v?(\d+)", file.name)) else -1
