"""Reads the scripts that run NVIDIA's preprocessing: its config files, and its job's arguments."""

from collections.abc import Callable, Mapping
from pathlib import Path, PurePath

from sparkfit.configs.spec import Origin, Spec
from sparkfit.configs.text import Text, concat, known_end, long_options
from sparkfit.jobs.nvidia import published
from sparkfit.jobs.nvidia.sizing import LOW_MEM, PER_DAY, STAGES

_JOB, _RUN_SCRIPT = "spark_data_utils.py", "run_spark.sh"
# Other scripts share some of these names, so it takes all of them to make a config NVIDIA's. Its
# scripts use NUM_EXECUTORS only to work out the others.
_VARIABLES = {name: each for name, each in published.VARIABLES.items() if name != "NUM_EXECUTORS"}


def read_config(
    path: Path, variables: Mapping[str, Text], line_of: Callable[[str, Path], str]
) -> list[Spec]:
    """The job that NVIDIA's run script submits with these variables, if they are its config's."""
    if not variables.keys() >= _VARIABLES.keys():
        return []
    spec = Spec(f"{path}:1", dict(variables), application=_RUN_SCRIPT, starts_worker=True)
    for name, (key, unit) in _VARIABLES.items():
        spec.put(key, concat(variables[name], unit), Origin(line_of(name, path), name, unit))
    return [spec]


def is_config(spec: Spec) -> bool:
    """Whether NVIDIA's run script makes the other settings. It loads the plugin for any GPU."""
    return spec.application == _RUN_SCRIPT


def runs_job(spec: Spec) -> bool:
    return is_config(spec) or PurePath(known_end(spec.application)).name == _JOB


def input_folder(spec: Spec) -> str | None:
    """The job's input, unless its path depends on the folder from which it is submitted."""
    return folder if (folder := _argument(spec, "--input_folder")).startswith("/") else None


def frequency_limit(spec: Spec) -> int | None:
    limit = _argument(spec, "--frequency_limit")
    return max(1, int(limit[:12])) if limit.isdecimal() else None


def _argument(spec: Spec, name: str) -> str:
    """The value of one of the job's options, or "" if it is absent or unknown."""
    value = dict(long_options(spec.arguments)).get(name)
    return value if isinstance(value, str) else ""


def stages(spec: Spec, on_gpu: bool) -> dict[str, dict[str, str]]:
    """The stages that `spec` runs, each with its flags and the settings of NVIDIA's run script."""
    if is_config(spec) or not runs_job(spec):  # All of NVIDIA's scripts pass LOW_MEM.
        script = published.script(on_gpu, spec.place) if is_config(spec) else {}
        return {stage: script.get(stage, {}) | {LOW_MEM: ""} for stage in STAGES}
    flags = {PER_DAY: _argument(spec, PER_DAY)}
    if LOW_MEM in spec.arguments:
        flags[LOW_MEM] = ""
    if _argument(spec, "--mode") == "generate_models":
        return {"dictionary": flags}
    ends = [known_end(word) for word in spec.arguments]
    held_out = (name for name in ("test", "validation") if any(end.endswith(name) for end in ends))
    return {next(held_out, "train"): flags}
