"""A log gives the same lines however it was saved, and what is not a log is refused."""

import bz2
import gzip
import io
import lzma
import random
import sys
import tarfile
import zipfile

import pyarrow as pa
import pytest

from sparkfit.base.errors import UsageError
from sparkfit.diagnose.causes import find_causes
from sparkfit.diagnose.logs import BLOCK, read_blocks
from sparkfit.storage.log_files import open_log

OOM = "java.lang.OutOfMemoryError: Java heap space"
TEXT = f"INFO starting in /home/zoé\nINFO running\n{OOM}\n"
RAW = TEXT.encode()


def zipped(raw):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("log", raw)
    return buffer.getvalue()


def tarred(raw):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("log")
        member.size = len(raw)
        archive.addfile(member, io.BytesIO(raw))
    return buffer.getvalue()


SAVED = {
    **{
        name: TEXT.encode(name)
        for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "latin-1")
    },
    "crlf": RAW.replace(b"\n", b"\r\n"),
    "cr": RAW.replace(b"\n", b"\r"),
    "colours": b"".join(b"\x1b[31m%s\x1b[0m\n" % line for line in RAW.splitlines()),
    "backspaces": b"50%\b\b\b" * 20 + RAW,
    "hole at the start": b"\0" * 5001 + RAW,
    "hole within": RAW[:9] + b"\0" * 101 + RAW[9:],
    "gzip": gzip.compress(RAW),
    "gzip of utf-16": gzip.compress(TEXT.encode("utf-16")),
    "gzip members": gzip.compress(b"") + gzip.compress(RAW[:50]) + gzip.compress(RAW[50:]) + b"\0",
    "zstd": pa.compress(RAW, "zstd", asbytes=True),
    "tar.gz": tarred(RAW),
}
NOT_LOGS = {
    "zip": zipped(RAW),
    "xz": lzma.compress(RAW),
    "bzip2": bz2.compress(RAW),
    "lz4": pa.compress(RAW, "lz4", asbytes=True),
    "random": random.Random(0).randbytes(9000),
    "gzip of a zip": gzip.compress(zipped(RAW)),
}


@pytest.mark.parametrize("log", ["log", "-"])
@pytest.mark.parametrize("form", SAVED)
def test_the_fault_is_found_on_its_line(tmp_path, monkeypatch, form, log):
    (tmp_path / "log").write_bytes(SAVED[form])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SAVED[form])))
    [finding] = find_causes([open_log(log)])
    assert finding.message.endswith(f":3: {OOM}")
    assert not sys.stdin.closed


@pytest.mark.parametrize("form", NOT_LOGS)
def test_what_is_not_a_log_is_refused(tmp_path, form):
    (tmp_path / "log").write_bytes(NOT_LOGS[form])
    with pytest.raises(UsageError, match="neither text, gzip nor zstd"):
        find_causes([open_log("log")])


@pytest.mark.parametrize("end", [b"", b"\xff" * 8], ids=["cut short", "wrong checksum"])
def test_a_damaged_gzip_keeps_what_came_before(tmp_path, end):
    (tmp_path / "log").write_bytes(gzip.compress(RAW)[:-8] + end)
    assert [each.id for each in find_causes([open_log("log")])] == ["heap-oom", "log-incomplete"]


@pytest.mark.parametrize("start", [b"", b"\n \n\n\n"], ids=["nothing", "blank lines"])
def test_a_gzip_that_breaks_off_before_any_text_is_refused(tmp_path, start):
    (tmp_path / "log").write_bytes(gzip.compress(start)[:-8])
    with pytest.raises(UsageError, match="damaged compressed file"):
        find_causes([open_log("log")])


def test_a_large_log_comes_in_blocks_of_whole_lines(tmp_path):
    text = TEXT * (3 * BLOCK // len(RAW))
    (tmp_path / "log").write_bytes(gzip.compress(text.encode("utf-16"), 1))
    blocks = list(read_blocks(open_log("log").texts))
    assert b"".join(blocks) == text.encode()
    assert all(len(block) < 2 * BLOCK and block.endswith(b"\n") for block in blocks[:-1])
