"""Keeps compiled loops for later runs, each in a file that is named by all that it depends on.

numba's own cache will not do. It knows code by its path, which Spark changes in each run. It misses
a change to what a loop calls, stops at a file that a crash has emptied, and numbers its files, so
that workers which compile at once can mix them up.
"""

import hashlib
import os
import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.resources import files
from numbers import Integral
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from sparkfit._version import __version__
from sparkfit.preprocess.compiled import cache_folder
from sparkfit.storage.files import save


class Cache(NullCache):
    """Whatever goes wrong here only has the loop compiled again."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name, self._globals = function.__name__, function.__globals__

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with suppress(Exception), self._path(signature, context.codegen()).open("rb") as file:
            if os.fstat(file.fileno()).st_uid == os.getuid():  # It is run as code.
                return CompileResult._rebuild(context, *pickle.loads(zlib.decompress(file.read())))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # Those are addresses in this process.
            return
        with suppress(Exception):
            path = self._path(signature, result.codegen)
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            save(path, zlib.compress(serialize.dumps(result._reduce())))  # zlib adds a checksum.

    def _path(self, signature: Any, codegen: Any) -> Path:
        versions = __version__, numba.__version__, llvmlite.__version__, sys.version
        settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
        # A loop has these built in, and some come from outside this package.
        constants = [item for item in self._globals.items() if isinstance(item[1], Integral)]
        cpu, module = codegen.magic_tuple(), self._globals["__name__"]
        key = repr((module, str(signature), cpu, versions, settings, constants, _sources()))
        return cache_folder() / f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:32]}"


@cache
def _sources() -> str:
    ours = sorted(each.read_bytes() for each in files(__package__).iterdir() if each.is_file())
    return hashlib.sha256(b"".join(ours)).hexdigest()
