"""ISA-L's gzip and zlib where it is installed, which an executor's Python need not have.

Beside the standard library, it inflates about three times as fast, and takes CRCs eight times.
"""

from importlib import import_module

try:
    gzip, zlib = import_module("isal.igzip"), import_module("isal.isal_zlib")
except ImportError:
    gzip, zlib = import_module("gzip"), import_module("zlib")
