"""A plan as the files of a bundle."""

import json
import shlex
import sys
import textwrap
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from sparkfit._version import __version__
from sparkfit.base.files import TEMPLATES
from sparkfit.base.units import printable
from sparkfit.bundle import image
from sparkfit.bundle.code import code_archive
from sparkfit.bundle.layout import DEFAULT_BUNDLE, DEFAULTS, GPU_SCRIPT, LAYERS, stage_file
from sparkfit.bundle.managers import MANAGER_FILES
from sparkfit.bundle.plan_file import PLAN_FILE, plan_json
from sparkfit.bundle.variables import variables
from sparkfit.jobs.registry import workload_of
from sparkfit.launch import layers
from sparkfit.launch.settings import gpu_environment
from sparkfit.planning.secrets import SECRETS_FILE
from sparkfit.sizing.plan import Plan, Stage
from sparkfit.spark import version
from sparkfit.spark.properties import property_line, written_key


def render(plan: Plan, folder: Path = DEFAULT_BUNDLE) -> dict[str, bytes]:
    """The name and content of each file in `folder`. Scripts begin with `#!`."""
    values = _values(plan, folder)

    def template(name: str, /, **more: Any) -> bytes:
        """Only files named .j2 have anything to fill in."""
        if not name.endswith(".j2"):
            return (TEMPLATES / name).read_bytes()
        text = _environment().get_template(name).render(values | more)
        return text.encode(errors="surrogateescape")

    workload, manager = workload_of(plan.work), plan.site.manager
    scripts = ("config.sh.j2", "run.sh.j2", "spark.sh", "name-user.sh")
    files = {name.removesuffix(".j2"): template(name) for name in scripts} | _conf_files(plan)
    files["stages.sh"] = template(f"stages-{workload.name}.sh")
    files[LAYERS] = Path(layers.__file__).read_bytes()
    if plan.stack.rapids:
        files[GPU_SCRIPT] = template(GPU_SCRIPT)
    if manager in MANAGER_FILES:
        files |= MANAGER_FILES[manager](plan, template)
    files |= workload.bundle_files(plan, files, template)
    if workload.task_imports(plan.work):
        files["sparkfit.zip"] = code_archive()
    for name in ("Dockerfile", "docker-build.args"):
        files[name] = template(f"docker/{plan.stack.name}/{name}.j2")
    files["docker-build.sh"] = template("docker/docker-build.sh.j2")
    files[PLAN_FILE] = plan_json(plan).encode()
    files[".dockerignore"] = template("docker/dockerignore.j2", names=sorted(files))
    return files | _secrets_files(plan)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
        comment_start_string="{##",  # `${#array[@]}` is shell
    )
    environment.filters |= {"sh": _quote, "yaml": _yaml, "comment": _comment}
    return environment


def _quote(value: object) -> str:
    return shlex.quote("" if value is None else str(value))


def _yaml(value: object) -> str:
    """A value as JSON, but with YAML's one escape where JSON has a surrogate pair."""

    def escape(char: str) -> str:
        return char if char.isascii() and char.isprintable() else f"\\U{ord(char):08x}"

    return "".join(map(escape, json.dumps(value, ensure_ascii=False)))


def _comment(text: str) -> str:
    """`text` as comment lines that shell, properties and YAML all skip, whatever it holds."""
    lines = textwrap.wrap(printable(text), 96, break_long_words=False, break_on_hyphens=False)
    return "\n".join(f"# {line}" for line in lines)


def _values(plan: Plan, folder: Path) -> dict[str, Any]:
    stack, first = plan.stack, plan.stages[0]
    return {
        "plan": plan,
        "stack": stack,
        "paths": plan.paths,
        "work": plan.work,
        "header": _header(plan),
        "variables": variables(plan),
        "workload": workload_of(plan.work),
        "manager": plan.site.manager,
        "on_gpu": bool(stack.rapids),
        "gpus": len(plan.offers[0].gpus),
        "several": len(plan.offers) > 1,
        "python": sys.executable,
        "python_version": "3.11" if version(stack.spark) >= (3, 4) else "3.8",
        "conf": first.conf,
        "tags": image.tags(plan),
        "platform": image.platform(plan),
        "docker_run": image.run_command(plan, folder),
        "gpu_environment": gpu_environment(plan),
        "nested_output": image.nested_output(plan),
        "secret_keys": [written_key(key) for key in plan.secrets],
        "wait_seconds": _wait_seconds(plan),
    }


def _wait_seconds(plan: Plan) -> int:
    """On a shared cluster the user's own job waits its turn, as it would without sparkfit."""
    manager = plan.site.manager
    is_shared = manager.has_containers or (manager.has_workers and plan.master)
    return 0 if plan.work.own and is_shared else manager.wait_seconds


def _header(plan: Plan) -> str:
    work = plan.work
    data = work.data_name
    if work.dataset:
        data += f", {work.dataset.rows:,} rows at frequency limit {work.frequency_limit}"
    return _comment(
        f"Written by sparkfit {__version__} for {plan.hardware.name}: {data}. After an edit, "
        "run `sparkfit dry-run`."
    )


def _conf_files(plan: Plan) -> dict[str, bytes]:
    """The settings that all stages share and, if each is an application, what each adds to them."""
    first = plan.stages[0]
    shared = [k for k, v in first.conf.items() if all(s.conf.get(k) == v for s in plan.stages)]
    warnings = [f"Warning: {f.message} {f.fix}" for f in plan.findings if f.severity == "warning"]

    def lines(stage: Stage, names: list[str], *notes: str) -> bytes:
        blocks = [_header(plan), *map(_comment, notes)]
        for key in names:
            is_apart = key in plan.secrets
            line = (
                _comment(f"{key} is in {SECRETS_FILE}.")
                if is_apart
                else property_line(key, stage.conf[key])
            )
            blocks.append(f"{_comment(stage.reasons[key])}\n{line}")
        return ("\n\n".join(blocks) + "\n").encode()

    files = {DEFAULTS: lines(first, shared, *warnings)}
    if workload_of(plan.work).application_per_stage:
        for stage in plan.stages:
            own = [name for name in stage.conf if name not in shared]
            files[stage_file(stage.name)] = lines(stage, own, f"Read after {DEFAULTS}.")
    return files


def _secrets_files(plan: Plan) -> dict[str, bytes]:
    if not plan.secrets:
        return {}
    lines = [property_line(key, value) for key, value in plan.secrets.items()]
    note = _comment(f"Read after {DEFAULTS}. Keep this file out of images and version control.")
    text = "\n".join([note, *lines, ""])
    return {SECRETS_FILE: text.encode(), ".gitignore": f"/{SECRETS_FILE}\n".encode()}
