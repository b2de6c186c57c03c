"""pyarrow loads pandas wherever that is installed, which takes each process 0.2 s."""

import sys


class _Finder:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("sparkfit's own processes do without pandas.", name=name)


def hide_pandas() -> None:
    """This is only for a process in which no code of the user's runs."""
    sys.meta_path.insert(0, _Finder())
