"""Where data is: a path on this machine, or a URL on another file system."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePath
from urllib.parse import unquote, urlsplit

from sparkfit.base.errors import UsageError
from sparkfit.base.findings import Finding


def is_url(location: str | None) -> bool:
    """Hadoop writes a URL that names no host with one slash, as in hdfs:/path."""
    return bool(location and re.match(r"(?!file:)[A-Za-z][\w+.-]*:/", location))


def absolute(location: str) -> str:
    """A URL as it is, and anything else as an absolute path."""
    if "\0" in location:
        raise UsageError(f"{location!r} is not a path: it holds a NUL. Check it.")
    if is_url(location):
        return location
    path = unquote(urlsplit(location).path) if location.startswith("file:/") else location
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111 (links stay as named)


def local_path(location: str) -> Path | None:
    """The real path that `location` names, or None for a URL."""
    return None if is_url(location) else Path(os.path.realpath(absolute(location)))


def named_scratch(planned: str | None) -> str | None:
    """Many sites set SCRATCH for everybody, so that counts only where the plan names no folder."""
    named = os.environ.get("SPARKFIT_SCRATCH") or planned or os.environ.get("SCRATCH")
    return str(local_path(named) or named) if named else None


def log_of(output: str, scratch: str | None) -> Path:
    """Where Spark's log is kept. That is beside the output, unless the output is a URL."""
    folder = local_path(output) or Path(scratch or "", output.rstrip("/").rpartition("/")[2])
    return Path(f"{folder}.sparkfit.log")


def check_scratch(scratch: str | None) -> Iterator[Finding]:
    if is_url(scratch):
        yield _conflict(f"Scratch cannot be a URL ({scratch}).", "Name a shared folder.")
    elif scratch and "," in _to_be_made(scratch):
        message = f"Scratch is one folder, not a list, so {scratch} has a comma in its name."
        fix = "Name one folder. To use several disks, join them in a RAID 0."
        is_list = ",/" in _to_be_made(scratch)
        yield Finding("scratch-comma", "error" if is_list else "warning", message, fix)


def _conflict(message: str, fix: str) -> Finding:
    return Finding.error("paths-conflict", message, fix)


def _is_within(path: PurePath, folder: PurePath) -> bool:
    return path == folder or folder in path.parents


def check_places(
    input: str | None, output: str | None, scratch: str | None, *, renamed: bool, here: bool
) -> Iterator[Finding]:
    """Why a job cannot run with these paths, or would not do what was meant.

    `renamed` says that the job renames its finished output into place. `here` says that the paths
    are on this machine, so that its mounts and its current folder count.
    """

    def real(location: str) -> PurePath:
        return local_path(location) or PurePath(location)

    yield from check_scratch(scratch)
    made = (local_path(each) for each in (scratch, output and f"{output}/..") if each and here)
    for blocking in {nearest_existing(each) for each in made if each}:
        if not blocking.is_dir():
            yield _conflict(f"{blocking} is a file, where the job needs a folder.", "Name another.")
    if not output:
        return
    folder = real(output)
    if input and _is_within(real(input), folder):
        fix = f"Name another folder, such as {input.rstrip('/')}-binary."
        yield _conflict(f"The output {output} holds the input.", fix)
    elif is_url(output) and not scratch:
        message = f"The output {output} is a URL, and tasks write plain files."
        yield _conflict(message, "Name a shared folder for them with --scratch.")
    elif scratch and _is_within(real(scratch), folder) and (renamed or real(scratch) != folder):
        yield _conflict(f"The scratch {scratch} is inside the output.", "Name a folder outside it.")
    elif renamed and (not folder.name or (here and os.path.ismount(folder))):
        message = f"The output {output} is a mount point, which cannot be renamed into place."
        yield _conflict(message, f"Name a folder inside it, such as {folder / 'output'}.")
    elif renamed and here and _is_within(Path.cwd(), folder):
        message = f"The output {output} is the current folder, which would be replaced under you."
        yield _conflict(message, "Name a folder inside it.")


def check_apart(earlier: str | None, output: str | None, scratch: str | None) -> Iterator[Finding]:
    """The output that --dictionaries names must stay as it is."""
    kept = local_path(earlier) if earlier else None
    for role, location in (("output", output), ("scratch", scratch)):
        path = local_path(location) if location else None
        replaces_it = kept and role == "output" and path in kept.parents
        if replaces_it or (kept and path and _is_within(path, kept)):
            message = f"The {role} {location} would change {earlier}, which --dictionaries names."
            yield _conflict(message, "Name a folder beside it.")


def _to_be_made(location: str) -> str:
    """The end of a local path that does not exist yet."""
    path = Path(absolute(location))
    return str(path.relative_to(nearest_existing(path)))


def nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if os.access(each, os.F_OK))
