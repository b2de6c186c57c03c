"""The files that each cluster manager adds to a bundle, and how such a bundle is started."""

import hashlib
from itertools import accumulate
from typing import Any

from sparkfit.base.units import GIB, MIB, ceil_div
from sparkfit.bundle.layout import DRIVER_JOB, EXECUTOR_POD, SBATCH
from sparkfit.bundle.plan_file import plan_json
from sparkfit.launch.settings import gpu_environment
from sparkfit.planning.secrets import SECRETS_FILE
from sparkfit.platforms.kubernetes import pods
from sparkfit.platforms.slurm import request as allocation
from sparkfit.platforms.yarn.platform import settings_file
from sparkfit.sizing import footprint
from sparkfit.sizing.job import Files, Template
from sparkfit.sizing.plan import Plan
from sparkfit.spark import Conf, keys
from sparkfit.spark.grants import container
from sparkfit.spark.managers import KUBERNETES, SLURM, STANDALONE, YARN

_KUBERNETES_SECRET = "sparkfit-secrets"  # which holds the bundle's secrets.conf


def _standalone(plan: Plan, template: Template) -> Files:
    if plan.master:
        return {}
    # Only a machine that is described on its own can have GPUs that are picked by name.
    alone = accumulate((node.count for node in plan.hardware.nodes[:-1]), initial=0)
    shown = {at: gpu_environment(plan, at) for at in alone}
    workers = [
        (
            offer.cores,
            f"{offer.memory_bytes // MIB}m",
            " ".join(map(str, offer.gpus)),
            shown.get(at, {}),
        )
        for at, offer in enumerate(plan.offers)
    ]
    return {
        "worker.conf": template("worker.conf.j2", script="./get_gpu_resources.sh"),
        "start-master.sh": template("start-master.sh"),
        "start-worker.sh": template("start-worker.sh.j2", workers=workers),
    }


def _slurm(plan: Plan, template: Template) -> Files:
    values = {"request": allocation.request(plan), "warning_seconds": allocation.WARNING_SECONDS}
    return _standalone(plan, template) | {
        SBATCH: template(f"slurm/{SBATCH}.j2", arguments=_arguments(plan), **values),
        "run.sh": template("run.sh.j2", slurm=allocation.needs_of(plan)),
        "slurm.sh": template("slurm/slurm.sh"),
        "slurm-node.sh": template("slurm/slurm-node.sh"),
    }


def _yarn(plan: Plan, template: Template) -> Files:
    executor = ceil_div(container(Conf(plan.spark_conf()), plan.site), MIB)
    offered = [offer.memory_bytes // MIB for offer in plan.offers]
    return {
        settings_file(plan): template("yarn.xml.j2", executor_mib=executor, offered_mib=offered)
    }


def _kubernetes(plan: Plan, template: Template) -> Files:
    values = _pod_values(plan)
    # A Job cannot be changed once it is applied, so each different one gets its own name.
    unnamed = template(f"{DRIVER_JOB}.j2", job_name="", **values)
    name = f"sparkfit-{hashlib.sha256(unnamed + plan_json(plan).encode()).hexdigest()[:8]}"
    return {
        DRIVER_JOB: template(f"{DRIVER_JOB}.j2", job_name=name, **values),
        EXECUTOR_POD: template(f"{EXECUTOR_POD}.j2", **values),
        "kubernetes/entrypoint.sh": template("kubernetes/entrypoint.sh"),
    }


def _pod_values(plan: Plan) -> dict[str, Any]:
    conf = Conf(plan.spark_conf())
    jvm = footprint.jvm_overhead(heap := conf.size(keys.DRIVER_HEAP)) + heap
    driver = max(jvm, *(stage.ram.get("driver", 0) for stage in plan.stages))
    secrets = conf.values.get(f"{keys.IMAGE}.pullSecrets", "").split(",")
    return {
        "executor_mib": ceil_div(container(conf, plan.site), MIB),
        "driver_mib": ceil_div(driver, MIB),
        "driver_disk_gib": pods.LOGS // GIB,
        "executor_disk_gib": pods.requested_disk(plan, conf) // GIB,
        "pod_paths": pods.pod_paths(plan, conf),
        "claims": pods.claims(plan, conf),
        # Spark itself mounts the volumes that its settings name.
        "own_claim": pods.own_claim(plan, conf),
        "own_spill": not pods.has_spill_volume(conf),
        "namespace": conf.values.get(pods.NAMESPACE),
        "node_selector": {
            name.removeprefix(pods.NODE_SELECTOR): value
            for name, value in conf.values.items()
            if name.startswith(pods.NODE_SELECTOR)
        },
        "secret_name": _KUBERNETES_SECRET,
        "pull_policy": conf.values.get(keys.PULL_POLICY, "IfNotPresent"),
        "pull_secrets": [{"name": each.strip()} for each in secrets if each.strip()],
    }


MANAGER_FILES = {STANDALONE: _standalone, SLURM: _slurm, YARN: _yarn, KUBERNETES: _kubernetes}


def _arguments(plan: Plan) -> str:
    if plan.work.own:
        return "[ARGUMENT...]" if plan.paths.script else "PROGRAM [ARGUMENT...]"
    return "" if plan.paths.input and plan.paths.output else "INPUT OUTPUT"


def how_to_start(plan: Plan, folder: str) -> str:
    """The steps that run the bundle in `folder`, as the end of a sentence."""
    run = f"{folder}/run.sh {_arguments(plan)}".rstrip()
    if plan.site.manager is SLURM:
        return f"sbatch {folder}/{SBATCH} {_arguments(plan)}".rstrip()
    if plan.site.manager is KUBERNETES and not plan.master:
        apply = f"kubectl apply -f {folder}/{DRIVER_JOB}"
        apply += ", with the job's arguments in its `args`" * bool(plan.work.own)
        secret = f"create secret generic {_KUBERNETES_SECRET} --from-file={folder}/{SECRETS_FILE}"
        secret = f"kubectl {secret}, " * bool(plan.secrets)
        return f"{folder}/docker-build.sh, push the image, {secret}and {apply}"
    if plan.stack.prebuilt:
        return f"{folder}/docker-build.sh, and the `docker run` line in its Dockerfile"
    if plan.site.manager is STANDALONE and plan.master is None and len(plan.offers) > 1:
        return f"start-master.sh and start-worker.sh, then MASTER=spark://HOST:7077 {run}"
    return run
