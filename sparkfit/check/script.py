"""Settings in the user's own script, which outrank those that it is submitted with."""

import filecmp
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sparkfit.base.errors import UsageError
from sparkfit.base.files import read_text
from sparkfit.base.findings import Finding, listed
from sparkfit.configs.origins import located
from sparkfit.configs.python.programs import Source, read_program
from sparkfit.jobs.custom.job import SCRIPT
from sparkfit.spark import Conf, keys


def check_script(source: Path, bundle: Path | None, conf: Conf) -> Iterator[Finding]:
    path = bundle / SCRIPT if bundle else source
    with suppress(OSError):  # A bundle needs only its own copy.
        if source.stat().st_mtime > path.stat().st_mtime and not filecmp.cmp(source, path):
            message = f"{source} has changed since it was copied to {path}, which is what runs."
            yield Finding.warning("bundle-outdated", message, "Generate it again.")
    try:
        launches = read_program([Source(f"{path}:", read_text(path))])
    except UsageError as error:
        yield Finding.error("script-unreadable", str(error))
        return
    origins = {
        key: launch.origins[key]
        for launch in launches
        for key, value in launch.conf.items()
        if (key == keys.MASTER or value != conf.values.get(key, value))
        and not re.fullmatch(keys.AT_LAUNCH, key)
    }
    if origins:
        message = f"The script sets {listed([*origins])} itself, which overrides the plan."
        fix = "Take that out of the script. To keep a value, pin it with --set."
        finding = Finding.warning("script-overrides", message, fix, tuple(origins))
        yield located(finding, list(origins.values()))
