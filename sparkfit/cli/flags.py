"""The planning options as flags, and the groups in which --help lists them."""

from itertools import groupby
from typing import Any

from typer.core import TyperCommand

from sparkfit.planning.options import CHOICES

# In each group, name: (type, what it takes, help).
_GROUPS: dict[str, dict[str, tuple[Any, str, str]]] = {
    "The machines": {
        "profile": (str, "NAME|FILE", "The hardware to plan for. Default: this machine."),
        "cores": (int, "N", "Cores of each node."),
        "memory": (str, "SIZE", "RAM of each node, as in 251G."),
        "gpus": (str, "NxMODEL", "GPUs of each node, as in 2xT4; 0 for none."),
        "nodes": (int, "N", "The number of nodes."),
        "partition": (str, "NAME", "Plans for Slurm, on the nodes that sinfo lists there."),
        "driver_version": (str, "VERSION", "The described machine's NVIDIA driver, as in 515.43."),
        "disk": (str, "SIZE", "Each node's free room for the output and scratch, as in 600G."),
        "scratch_disk": (str, "SIZE", "Its free room for scratch, if that has its own disk."),
        "disk_speed": (str, "SIZE", "What its disks read or write in a second, as in 500M."),
    },
    "The job and its files": {
        "job": (str, "|".join(CHOICES["job"]), "custom is your own. Default: builtin."),
        "input": (list[str], "PATH", "The job's input. The plan is sized for what is there."),
        "output": (str, "DIR", "Where the data set goes."),
        "scratch": (str, "DIR", "Where temporary data goes. Default: beside the output."),
        "backend": (
            str,
            "|".join(CHOICES["backend"]),
            "arrow uses CPUs, and sql GPUs if there are any. With GPUs, a plan takes sql "
            "where that fits, and run the faster.",
        ),
        "input_size": (str, "SIZE", "For --job custom: the size of its files, as in 300G."),
        "script": (str, "FILE", "For --job custom: the PySpark program that run.sh submits."),
        "dlrm_checkout": (str, "DIR", "For --job nvidia: its PyTorch/Recommendation/DLRM."),
    },
    "Click logs": {
        "dataset": (str, "NAME|FILE", "criteo (the default), criteo-kaggle, or a TOML profile."),
        "format": (str, "|".join(CHOICES["format"]), "Of the output. Default: binary."),
        "frequency_limit": (int, "N", "Rarer values share id 0. Default: 1, or 15 for Criteo."),
        "max_ids": (int, "N", "The most rows in a table, id 0 included. Frequent values stay."),
        "holdout": (int, "N", "The last N days, halved, are test and validation. Default: 1."),
        "seed": (int, "N", "Of the shuffle. Default: 0."),
        "skip_bad_rows": (bool, "", "Set unreadable rows aside, and count them."),
        "dictionaries": (str, "DIR", "Encode with the ids of this earlier output."),
        "extend": (bool, "", "With --dictionaries: new values get the next ids. Counts add up."),
    },
    "Spark": {
        "stack": (str, "current|nvidia-image", "Spark and plugin versions. Default: current."),
        "spark_version": (str, "VERSION", "Overrides the stack's."),
        "rapids_version": (str, "VERSION", "Overrides the stack's."),
        "rapids_jar": (str, "FILE", "The plugin. Default: Spark fetches it."),
        "master": (str, "URL", "An existing cluster: spark://HOST:PORT, yarn or k8s://URL."),
        "manager": (str, "NAME", f"One of {', '.join(CHOICES['manager'])}."),
        "yarn_site": (str, "FILE", "yarn-site.xml. Default: the one in HADOOP_CONF_DIR."),
        "set": (list[str], "KEY=VALUE", "Pins a Spark setting; the rest is planned around it."),
    },
}
PLANNING = {name: flag for flags in _GROUPS.values() for name, flag in flags.items()}
# `run` takes these only to say that such a job runs from a bundle, so its help leaves them out.
ONLY_FOR_BUNDLES = ("job", "input_size", "script", "dlrm_checkout", "partition")


def group_of(name: str) -> str:
    return next(title for title, flags in _GROUPS.items() if name in flags)


class Grouped(TyperCommand):
    """Typer groups options only in its boxed help, which takes a tenth of a second to load."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        def title(param: Any) -> str:
            own = "Arguments" if param.param_type_name == "argument" else "Options"
            return str(getattr(param, "rich_help_panel", None) or own)

        order = ["Arguments", "Options", *_GROUPS]
        params = sorted(self.get_params(ctx), key=lambda param: order.index(title(param)))
        for name, members in groupby(params, title):
            with formatter.section(name):
                formatter.write_dl(list(filter(None, (p.get_help_record(ctx) for p in members))))
