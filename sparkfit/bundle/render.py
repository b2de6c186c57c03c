"""A plan as the files of a bundle."""

import hashlib
import shlex
import sys
import textwrap
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from sparkfit import __version__
from sparkfit.bundle import image
from sparkfit.bundle.layout import (
    DEFAULTS,
    DRIVER_JOB,
    DROP_IN,
    DROP_IN_CONFIG,
    EXECUTOR_POD,
    GPU_SCRIPT,
    PLAN_FILE,
    stage_file,
)
from sparkfit.bundle.variables import variables
from sparkfit.cluster.code import code_archive
from sparkfit.dataset import days
from sparkfit.files import TEMPLATES
from sparkfit.model.plan import Plan, Stage
from sparkfit.model.plan_file import plan_json
from sparkfit.planning import pods
from sparkfit.planning.yarn import settings_file
from sparkfit.sizing import footprint
from sparkfit.spark import conf as key
from sparkfit.spark.conf import Conf
from sparkfit.spark.properties import property_line
from sparkfit.spark.site import Site
from sparkfit.spark.versions import version
from sparkfit.units import GIB, MIB, ceil_div

_RUN_SPARK = ("run_spark_cpu.sh", "run_spark_gpu_DGX-2.sh", "run_spark_gpu_DGX-A100.sh")


def render(plan: Plan) -> dict[str, bytes]:
    """Each file's name and content. Scripts begin with `#!`."""
    values = _values(plan)

    def template(name: str, /, **more: Any) -> bytes:
        """Only files named .j2 have anything to fill in."""
        if not name.endswith(".j2"):
            return (TEMPLATES / name).read_bytes()
        text = _environment().get_template(name).render(values | more)
        return text.encode(errors="surrogateescape")

    nvidia, on_gpu = plan.work.engine == "nvidia", bool(plan.stack.rapids)
    files = {
        "config.sh": template("config.sh.j2"),
        "run.sh": template("run.sh.j2"),
        "spark.sh": template("spark.sh"),
        "name-user.sh": template("name-user.sh"),
        "stages.sh": template("stages-nvidia.sh" if nvidia else "stages-builtin.sh"),
        **_conf_files(plan),
    }
    if on_gpu:
        files[GPU_SCRIPT] = template(GPU_SCRIPT)
    if plan.manager == "standalone" and not plan.master:
        files["worker.conf"] = template("worker.conf.j2", script="./get_gpu_resources.sh")
        files["start-master.sh"] = template("start-master.sh")
        files["start-worker.sh"] = template("start-worker.sh.j2")
    if nvidia:
        files["days.py"] = Path(days.__file__).read_bytes()
        files |= {f"{DROP_IN}/{name}": content for name, content in files.items()}
        files[f"{DROP_IN}/config.sh"] = template("preproc/config.sh")
        files[DROP_IN_CONFIG] = files["config.sh"]
        files["preproc/DGX-A100_config.sh"] = template("preproc/DGX-A100_config.sh")
        files |= {
            f"preproc/{name}": template("preproc/run_spark_mode.sh.j2", name=name)
            for name in _RUN_SPARK
        }
        for name in ("prepare_dataset.sh", "run_spark.sh"):
            files[f"preproc/{name}"] = template(f"preproc/{name}")
        files["preproc/gpu/get_gpu_resources.sh"] = template("get_gpu_resources.sh")
        files["preproc/gpu/spark-defaults.conf"] = template(
            "worker.conf.j2", script="/opt/spark/conf/get_gpu_resources.sh"
        )
    else:
        files |= {"job.py": template("job.py"), "sparkfit.zip": code_archive()}

    folder = "docker/nvidia-image" if plan.stack.name == "nvidia-image" else "docker/current"
    for name in ("Dockerfile", "docker-build.args"):
        files[name] = template(f"{folder}/{name}.j2")
    files["docker-build.sh"] = template("docker/docker-build.sh.j2")
    files[PLAN_FILE] = plan_json(plan).encode()
    if plan.manager == "kubernetes":
        more = _pod_values(plan)
        files[EXECUTOR_POD] = template(f"{EXECUTOR_POD}.j2", **more)
        files["kubernetes/entrypoint.sh"] = template("kubernetes/entrypoint.sh")
        # A Job cannot be changed once it is applied, so each different one gets its own name.
        unnamed = template(f"{DRIVER_JOB}.j2", job_name="", **more)
        name = f"sparkfit-{hashlib.sha256(unnamed + files[PLAN_FILE]).hexdigest()[:8]}"
        files[DRIVER_JOB] = template(f"{DRIVER_JOB}.j2", job_name=name, **more)
    if plan.manager == "yarn":
        files[settings_file(plan)] = template("yarn.xml.j2")
    return files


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
    environment.filters |= {"sh": _quote, "comment": _comment}
    return environment


def _quote(value: object) -> str:
    return shlex.quote("" if value is None else str(value))


def _comment(text: str) -> str:
    """Lines that shell, properties and YAML all skip, whatever `text` holds."""
    printable = "".join(char if char.isprintable() else " " for char in text)
    lines = textwrap.wrap(printable, 96, break_long_words=False, break_on_hyphens=False)
    return "\n".join(f"# {line}" for line in lines)


def _values(plan: Plan) -> dict[str, Any]:
    stack, first = plan.stack, plan.stages[0]
    return {
        "plan": plan,
        "stack": stack,
        "paths": plan.paths,
        "work": plan.work,
        "header": _header(plan),
        "variables": variables(plan),
        "nvidia": plan.work.engine == "nvidia",
        "on_gpu": bool(stack.rapids),
        "gpus": len(plan.offers[0].gpus),
        "several": len(plan.offers) > 1,
        "workers": [
            (offer.cores, f"{offer.memory_bytes // MIB}m", " ".join(map(str, offer.gpus)))
            for offer in plan.offers
        ],
        "python": sys.executable,
        "python_version": "3.11" if version(stack.spark) >= (3, 4) else "3.8",
        "executor_mib": ceil_div(footprint.container(Conf(first.conf), Site.of(plan)), MIB),
        "offered_mib": [offer.memory_bytes // MIB for offer in plan.offers],
        "conf": first.conf,
        "tags": image.tags(plan),
        "platform": image.platform(plan),
        "docker_run": image.run_command(plan),
    }


def _pod_values(plan: Plan) -> dict[str, Any]:
    conf = Conf(plan.spark_conf())
    jvm = footprint.jvm_overhead(heap := conf.size(key.DRIVER_HEAP)) + heap
    driver = max(jvm, *(stage.ram.get("driver", 0) for stage in plan.stages))
    secrets = conf.values.get(f"{key.IMAGE}.pullSecrets", "").split(",")
    return {
        "driver_mib": ceil_div(driver, MIB),
        "driver_disk_gib": pods.LOGS // GIB,
        "executor_disk_gib": pods.executor_disk(plan, conf) // GIB,
        "pod_paths": pods.pod_paths(plan.paths, conf),
        "claims": pods.claims(conf),
        # Spark itself mounts the volumes that its settings name.
        "own_claim": None if pods.pinned_data(conf) else pods.DEFAULT_VOLUME,
        "own_spill": not pods.has_spill_volume(conf),
        "namespace": conf.values.get(pods.NAMESPACE),
        "node_selector": {
            name.removeprefix(pods.NODE_SELECTOR): value
            for name, value in conf.values.items()
            if name.startswith(pods.NODE_SELECTOR)
        },
        "pull_policy": conf.values.get(key.PULL_POLICY, "IfNotPresent"),
        "pull_secrets": [{"name": each.strip()} for each in secrets if each.strip()],
    }


def _header(plan: Plan) -> str:
    work = plan.work
    return _comment(
        f"Written by sparkfit {__version__} for {plan.hardware.name}: {work.dataset.name}, "
        f"{work.dataset.rows:,} rows at frequency limit {work.frequency_limit}. After an edit, "
        "run `sparkfit dry-run`."
    )


def _conf_files(plan: Plan) -> dict[str, bytes]:
    """What all stages share, and for NVIDIA's four applications what each adds to it."""
    first = plan.stages[0]
    shared = [k for k, v in first.conf.items() if all(s.conf.get(k) == v for s in plan.stages)]
    warnings = [f"Warning: {f.message} {f.fix}" for f in plan.findings if f.severity == "warning"]

    def lines(stage: Stage, keys: list[str], *notes: str) -> bytes:
        blocks = [_header(plan), *map(_comment, notes)]
        blocks += [f"{_comment(stage.reasons[k])}\n{property_line(k, stage.conf[k])}" for k in keys]
        return ("\n\n".join(blocks) + "\n").encode()

    files = {DEFAULTS: lines(first, shared, *warnings)}
    if plan.work.engine == "nvidia":
        for stage in plan.stages:
            own = [name for name in stage.conf if name not in shared]
            files[stage_file(stage.name)] = lines(stage, own, f"Read after {DEFAULTS}.")
    return files
