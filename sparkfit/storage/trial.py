"""Finding out before the work whether a store lets the driver and the tasks do what they will."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from sparkfit.base.errors import SparkfitError
from sparkfit.storage.access import as_spark_has_it, task_variables
from sparkfit.storage.checksums import read_span
from sparkfit.storage.files import remove, remove_tree
from sparkfit.storage.locations import for_hadoop, split_url
from sparkfit.storage.places import StorePath, files_in

Verdict = dict[str, str]  # It has the `refusal`, if there was one.


def try_writing(folder: StorePath) -> None:
    """Make each kind of request that the driver will. This also ends a killed run's uploads."""
    folder.bucket.abort_uploads(f"{folder.key}/")
    written, copied = (folder / f".trial-{uuid.uuid4().hex}" for _ in range(2))
    written.write_bytes(b"sparkfit")
    try:
        folder.bucket.join(copied.key, [(written.key, len(written.read_bytes()))])
    finally:
        remove([written, copied])
    try_without_writing(folder)


def try_without_writing(folder: StorePath) -> None:
    """Try the rights to upload, abort and delete. Even after a kill, this leaves no file there."""
    absent = folder / ".sparkfit-trial" / "absent"
    folder.bucket.begin_upload(absent.key)
    try:
        remove([absent])
    finally:
        remove_tree(absent.parent)


@contextmanager
def on_driver(
    urls: Mapping[str, str], conf: Mapping[str, str]
) -> Iterator[tuple[dict[str, str], dict[str, str], dict[str, Verdict]]]:
    """The dry run's trial of the input, scratch and the output.

    Yields the URLs that tasks are to try, the variables for those, and the driver's refusals.
    """
    tried, refused = {}, {}
    with as_spark_has_it(conf), ExitStack() as stack:
        for role, url in urls.items():
            path = StorePath(*split_url(url))
            if role != "input":  # The output is built beside its final place.
                path = (path.parent if role == "output" else path) / f".sparkfit-{uuid.uuid4().hex}"
                stack.callback(_tidy, path)
                try:
                    try_writing(path)
                    (path / "begun").write_bytes(b"")
                except SparkfitError as error:
                    refused[role] = {"refusal": str(error)}
            tried[role] = for_hadoop(str(path))
        yield tried, task_variables(urls.values()), refused


def _tidy(folder: StorePath) -> None:
    with suppress(SparkfitError):
        remove_tree(folder)


def in_task(role: str, url: str) -> Verdict:
    path = StorePath(*split_url(url))
    try:
        if role != "input":
            (path := path / uuid.uuid4().hex).write_bytes(b"sparkfit")
        files = [path] if path.is_file() else files_in(path, "**/*")
        if not files:
            return {"problem": "it holds no files"}
        read_span(files[0], 0, 1)
        if role != "input":
            path.unlink()
    except SparkfitError as error:
        return {"refusal": str(error)}
    return {}
