"""Read and write folders at URLs that only Hadoop opens, such as hdfs://, with Spark's settings.

Tasks cannot open those. So the driver's JVM copies such an input into scratch first,
and uploads such an output from scratch at the end.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from sparkfit.base.errors import SparkfitError, UsageError
from sparkfit.preprocess.journal import COPY, Journal
from sparkfit.preprocess.output.destination import Entry, Folder
from sparkfit.preprocess.output.layout import holds_rows
from sparkfit.preprocess.output.manifest import MANIFEST
from sparkfit.preprocess.runners.base import Runner
from sparkfit.preprocess.workspace import digest
from sparkfit.storage.checksums import read_span
from sparkfit.storage.places import Place
from sparkfit.storage.threads import ahead, do_all


class HadoopFolder:
    is_far = False

    def __init__(self, runner: Runner, url: str) -> None:
        from py4j.protocol import Py4JJavaError

        from sparkfit.preprocess.runners.spark import SparkRunner

        assert isinstance(runner, SparkRunner)
        self._url, context = url, runner.context
        jvm: Any = context._jvm
        self._jvm, self._path = jvm, jvm.org.apache.hadoop.fs.Path
        try:
            self._fs = self._path(url).getFileSystem(context._jsc.hadoopConfiguration())
            self._root = self._fs.makeQualified(self._path(url))
            self._fs.exists(self._root)
        except Py4JJavaError as error:
            cause = f"Cannot open {url}: {error.java_exception.getMessage()}."
            raise UsageError(f"{cause} Check the URL and Spark's Hadoop settings.") from None
        self.path = Path(self._root.toUri().getPath())  # the URL without its scheme and host

    def __str__(self) -> str:
        return self._url.rstrip("/")

    def files(self) -> Iterator[Entry]:
        """Yield every file below the URL, or the file itself if the URL names one."""
        folders = [(self._root, "")] if self._fs.exists(self._root) else []
        while folders:
            folder, prefix = folders.pop()
            for status in self._fs.listStatus(folder):
                name = prefix + status.getPath().getName()
                if status.isDirectory():
                    folders.append((status.getPath(), f"{name}/"))
                else:
                    yield Entry(name, status.getLen(), status.getModificationTime())

    def manifest(self) -> bytes | None:
        if not self._fs.exists(path := self._path(self._root, MANIFEST)):
            return None
        with closing(self._fs.open(path)) as stream:
            return bytes(self._jvm.org.apache.commons.io.IOUtils.toByteArray(stream))

    def checksums(self, names: Sequence[str]) -> dict[str, int]:
        return dict(zip(names, ahead(self._checksum, names), strict=True))

    def _checksum(self, name: str) -> int:
        """The JVM reads the file, as its bytes would reach Python slowly."""
        crc, source = self._jvm.java.util.zip.CRC32(), self._fs.open(self._path(self._root, name))
        with closing(self._jvm.java.util.zip.CheckedInputStream(source, crc)) as stream:
            self._jvm.org.apache.commons.io.IOUtils.consume(stream)
        return int(crc.getValue())

    def copy_to(self, journal: Journal, runner: Runner) -> Place:
        """Download the files that scratch has no copy of. Returns the copy of the URL."""
        journal.check_inputs("ingest", runner.checksums)
        folder, is_folder = journal.scratch / COPY, self._fs.isDirectory(self._root)
        base = self._root if is_folder else self._root.getParent()

        def download(entry: Entry) -> None:
            if not journal.is_done(task := f"ingest-copy-{digest(entry.name)}"):
                source, target = self._path(f"{base.toString()}/{entry.name}"), folder / entry.name
                self._fs.copyToLocalFile(False, source, self._path(f"file://{target}"), True)
                journal.finish(task, None, {target: read_span(target).crc})

        do_all(download, self.files())
        return folder if is_folder else folder / self.path.name

    def has_sibling(self, suffix: str) -> bool:
        return bool(self._fs.exists(self._root.suffix(suffix)))

    def replace_with(self, staging: Place, keep_as: str | None) -> None:
        """Upload `staging` beside this folder, then rename it into this folder's place."""
        parent, name = self._root.getParent(), self._root.getName()
        upload, replaced = (self._path(parent, f".{name}.sparkfit-{end}") for end in ("new", "old"))

        def send(file: str) -> None:
            source = self._path(f"file://{staging / file}")
            self._fs.copyFromLocalFile(False, True, source, self._path(upload, file))

        for leftover in (upload, replaced):
            self._fs.delete(leftover, True)
        files = [entry.name for entry in Folder(staging).files() if entry.name != MANIFEST]
        do_all(send, files)
        send(MANIFEST)  # It goes last, because `examine` reads every file that is newer.
        old = self._root.suffix(keep_as) if keep_as else replaced
        cleared = not self._fs.exists(self._root) or self._fs.rename(self._root, old)
        if not (cleared and self._fs.rename(upload, self._root)):
            raise SparkfitError(f"Cannot rename {upload} to {self}. Check the permissions there.")
        kept = [each.getPath() for each in self._fs.listStatus(old)] if keep_as else []
        for leftover in [path for path in kept if holds_rows(path.getName())] if keep_as else [old]:
            self._fs.delete(leftover, True)
