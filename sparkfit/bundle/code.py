"""The part of sparkfit that a job needs, as an archive, so that no host needs it installed."""

import io
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"(?m)^ *from (sparkfit\S*) import (\([^)]*|.*)")
_LAUNCHER = ("sparkfit.launch.bundle", "sparkfit.launch.keeper.__main__")
_MAIN = b"import sys\n\nfrom sparkfit.launch.bundle import main\n\nsys.exit(main())\n"


def code_archive(modules: Iterable[str] | None, *, with_launcher: bool = False) -> bytes:
    """These modules and those that they import, or else all. The same code gives the same bytes."""
    every = (str(path.relative_to(_ROOT)) for path in _ROOT.glob("sparkfit/**/*.py"))
    sources = _sources(modules) if modules else {n: (_ROOT / n).read_bytes() for n in every}
    if with_launcher:  # Python can then run the archive.
        sources |= _sources(_LAUNCHER) | {"__main__.py": _MAIN}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in sorted(sources.items()):
            # A bare ZipInfo has a fixed date and no compression, which would vary with zlib.
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, content)
    return buffer.getvalue()


def _sources(modules: Iterable[str]) -> dict[str, bytes]:
    # The top package's own file loads the library, which no job uses.
    sources, seen, waiting = {"sparkfit/__init__.py": b""}, {"sparkfit"}, set(modules)
    while waiting := waiting - seen:
        seen.add(module := waiting.pop())
        path = module.replace(".", "/")
        for name in (f"{path}.py", f"{path}/__init__.py"):
            if (_ROOT / name).is_file():
                sources[name] = (_ROOT / name).read_bytes()
                waiting.add(module.rpartition(".")[0])
                for package, names in _IMPORT.findall(sources[name].decode()):
                    waiting |= {package, *(f"{package}.{n}" for n in re.findall(r"\w+", names))}
    return sources
