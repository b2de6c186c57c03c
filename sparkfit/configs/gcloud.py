"""Reads the `gcloud dataproc` commands that make a cluster or submit a job."""

import re
from collections.abc import Sequence
from dataclasses import replace

from sparkfit.base.findings import Finding
from sparkfit.configs.machines import Machines, number, on_yarn
from sparkfit.configs.origins import Origin
from sparkfit.configs.spec import ON_YARN, Spec
from sparkfit.configs.text import Text, fill, known_end, long_options, shorten, split, split_pair
from sparkfit.hardware.profiles import gpus_named

_CLUSTERS = re.compile(r"clusters create|set-managed-cluster")
_JOBS = re.compile(r"(jobs submit|add-job|batches submit) (py)?spark")


def read_gcloud(words: Sequence[Text], place: str) -> Spec | None:
    """`words` follow `gcloud`. Those after `--` go to the job."""
    words = words[: words.index("--")] if "--" in words else words
    line = " ".join(map(fill, words))
    if "dataproc" not in words or not (_CLUSTERS.search(line) or _JOBS.search(line)):
        return None
    spec = Spec.on_platform(place, ON_YARN)
    spec.is_cluster = bool(_CLUSTERS.search(line))
    flags = list(long_options(words))
    for text in (value for name, value in flags if name == "--properties"):
        _read_properties(spec, text, takes_prefix=spec.is_cluster or "batches" in words)
    if spec.is_cluster:
        spec.machines = _workers(dict(flags))
    else:
        spec.application = next((w for w in words if known_end(w).endswith(".py")), "")
    return spec


def _read_properties(spec: Spec, text: Text, takes_prefix: bool) -> None:
    """Read a list of properties. A leading ^#^ makes # its separator (`gcloud topic escaping`)."""
    escape = re.match(r"\^([^^]+)\^", fill(text, " "))
    if escape:
        text = split(text, rf"^{re.escape(escape[0])}")[-1]
    for entry in filter(None, split(text, re.escape(escape[1] if escape else ","))):
        key, value = split_pair(entry)
        if not isinstance(key, str):
            spec.unseen.append(key)
            continue
        file, _, name = key.partition(":") if takes_prefix and ":" in key else ("", "", key)
        if value is None:
            message = f"gcloud will stop: {shorten(key)!r} in --properties has no `=`."
            fix = "If a value has commas, start the list with ^#^, and separate its entries with #."
            spec.report(Finding.error("bad-option", message, fix))
        elif file == "yarn":
            spec.yarn_site[name] = value
        elif spec.is_cluster and not file:
            message = f"A cluster's property needs its file's prefix, and {shorten(key)} has none."
            fix = f"Write spark:{shorten(key)}."
            spec.report(Finding.warning("ignored-key", message, fix, (key,)))
        elif file == "spark" or not (file or key.startswith("dataproc.")):
            spec.put(name, value, Origin(spec.place))


def _workers(flags: dict[str, Text]) -> Machines:
    role = "master" if "--single-node" in flags else "worker"
    count = "1" if role == "master" else flags.get("--num-workers", "2")
    if secondary := flags.get("--num-secondary-workers"):
        count = str((number(count) or 0) + (number(secondary) or 0))
    kind = flags.get(f"--{role}-machine-type")
    machines = on_yarn(kind, count, flags.get("--master-machine-type"))
    if accelerator := flags.get(f"--{role}-accelerator"):
        parts = {fill(name): value for name, value in map(split_pair, split(accelerator, ","))}
        each = number(parts.get("count", "1"))
        gpus = gpus_named(fill(parts.get("type") or ""), each) if each else None
        machines = replace(machines, gpus=gpus)
    return machines
