"""What kind of file some bytes are the start of."""

import re

_PATTERNS = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "zip": rb"PK\x03\x04",
    "bzip2": rb"BZh[1-9]",
    "xz": rb"\xfd7zXZ",
    "lz4": rb"\x04\x22\x4d\x18",
    "parquet": rb"PAR1",
    "program": rb"\x7fELF",
    "tar": rb"(?s).{257}ustar[\0 ]",
    # Spark gives these codecs a framing of its own.
    "spark-lz4": rb"LZ4Block",
    "spark-snappy": rb"\x82SNAPPY",
    "spark-lzf": rb"ZV[\0\1]",
}


def kind_of(head: bytes) -> str | None:
    """A key of the table above, or None if the bytes may be text."""
    return next((kind for kind, pattern in _PATTERNS.items() if re.match(pattern, head)), None)
