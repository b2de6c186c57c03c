"""What a job's tasks import: sparkfit's code, which is shipped, and libraries, which are not."""

import io
import zipfile
from pathlib import Path

from sparkfit.model.plan import Work

_PACKAGE = Path(__file__).parent.parent
# All that an executor's Python needs installed, and the modules whose functions tasks run.
_LIBRARIES = ("numpy", "pyarrow.parquet")
_TASK_MODULES = ("job.tasks", "job.ingest", "job.writer", "output.values")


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


def task_imports(work: Work) -> tuple[str, ...]:
    """The modules that the job's tasks import. NVIDIA's job runs no Python on executors."""
    if work.engine == "nvidia":
        return ()
    return (*_LIBRARIES, *(f"sparkfit.{name}" for name in (*_TASK_MODULES, f"job.{work.engine}")))
