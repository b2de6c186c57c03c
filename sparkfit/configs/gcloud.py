"""Reads the `gcloud dataproc` commands that make a cluster or submit a job."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from sparkfit.base.findings import Finding
from sparkfit.configs.launch import ON_YARN, Launch
from sparkfit.configs.machines import Machines, number, on_yarn
from sparkfit.configs.origins import Origin
from sparkfit.configs.shell.text import Text, fill, known_end, shorten, split, split_pair
from sparkfit.hardware.profiles import gpus_named

_CLUSTERS = re.compile(r"clusters create|set-managed-cluster")
_JOBS = re.compile(r"(jobs submit|add-job|batches submit) (py)?spark")


def read_gcloud(words: Sequence[Text], place: str) -> Launch | None:
    """`words` follow `gcloud`. Those after `--` are the job's own."""
    words = words[: words.index("--")] if "--" in words else words
    line = " ".join(map(fill, words))
    if "dataproc" not in words or not (_CLUSTERS.search(line) or _JOBS.search(line)):
        return None
    launch = Launch.on_platform(place, ON_YARN)
    launch.is_cluster = bool(_CLUSTERS.search(line))
    flags = list(_flags(words))
    for text in (value for name, value in flags if name == "--properties"):
        _read_properties(launch, text, takes_prefix=launch.is_cluster or "batches" in words)
    if launch.is_cluster:
        launch.machines = _workers(dict(flags))
    else:
        launch.application = next((w for w in words if known_end(w).endswith(".py")), "")
    return launch


def _flags(words: Sequence[Text]) -> Iterator[tuple[str, Text]]:
    for word, following in zip(words, [*words[1:], ""], strict=True):
        name, value = split_pair(word)
        if fill(name).startswith("--"):
            yield fill(name), following if value is None else value


def _read_properties(launch: Launch, text: Text, takes_prefix: bool) -> None:
    """Documented: `gcloud topic escaping`. A leading ^#^ makes # the separator."""
    escape = re.match(r"\^([^^]+)\^", fill(text, " "))
    if escape:
        text = split(text, rf"^{re.escape(escape[0])}")[-1]
    for entry in filter(None, split(text, re.escape(escape[1] if escape else ","))):
        key, value = split_pair(entry)
        if not isinstance(key, str):
            launch.unseen.append(key)
            continue
        file, _, name = key.partition(":") if takes_prefix and ":" in key else ("", "", key)
        if value is None:
            message = f"gcloud will stop: {shorten(key)!r} in --properties has no `=`."
            fix = "If a value has commas, start the list with ^#^, and separate its entries with #."
            launch.report(Finding.error("bad-option", message, fix))
        elif file == "yarn":
            launch.yarn_site[name] = value
        elif launch.is_cluster and not file:
            message = f"A cluster's property needs its file's prefix, and {shorten(key)} has none."
            fix = f"Write spark:{shorten(key)}."
            launch.report(Finding.warning("ignored-key", message, fix, (key,)))
        elif file == "spark" or not (file or key.startswith("dataproc.")):
            launch.put(name, value, Origin(launch.place))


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
