"""Reads conf files and scripts into the settings that each job would get."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sparkfit.checks.sources.encoding import BOM, check_encoding, read_verbatim
from sparkfit.checks.sources.spark_submit import Launch, read_submit, read_worker, stray_finding
from sparkfit.errors import UsageError
from sparkfit.findings import Finding
from sparkfit.shell.interpreter import Trace, find_given, trace
from sparkfit.shell.text import (
    Text,
    Unknown,
    concat,
    fill,
    first_unknown,
    known_end,
    pieces,
    shorten,
    split,
)
from sparkfit.spark.properties import parse_properties
from sparkfit.workloads.nvidia.published import VARIABLES

# Documented: SparkSubmitArguments and the launcher fall back on these.
_ENVIRONMENT_KEYS = {
    "MASTER": "spark.master",
    "DEPLOY_MODE": "spark.submit.deployMode",
    "SPARK_DRIVER_MEMORY": "spark.driver.memory",
    "SPARK_EXECUTOR_CORES": "spark.executor.cores",
    "SPARK_EXECUTOR_MEMORY": "spark.executor.memory",
}
_WORKER_VARIABLES = (
    "SPARK_WORKER_CORES",
    "SPARK_WORKER_MEMORY",
    "SPARK_WORKER_INSTANCES",
    "SPARK_WORKER_OPTS",
    "SPARK_LOCAL_DIRS",
    "CUDA_VISIBLE_DEVICES",
)
# Spark trims blanks and control characters from each value, but keeps line ends.
_TRIMMED = "".join(map(chr, range(33))).replace("\r", "").replace("\n", "")


@dataclass(frozen=True)
class Submission:
    """The settings that one job would get.

    Attributes:
        origin: The `file:line` that submits it.
        conf: The settings whose values are known. A master whose address is unknown keeps the
            start that names its cluster manager, such as `spark://` or `local[`.
        application: The application's path, or as much of its end as is known: `$DIR/job.py`
            gives `/job.py`.
        arguments: The application's arguments, with None for each that is not fully known.
        argument_ends: The known end of each argument: `$OUT/test` gives `/test`.
        unresolved: The settings and worker variables whose values are unknown.
        environment: The exported variables whose values are known.
        nvidia_style: Whether the script only sets NVIDIA's variables, and leaves the other
            settings to NVIDIA's run script.
        incomplete: Whether the job has options or a file that could not be read, so that any
            setting may differ.
    """

    origin: str
    conf: dict[str, str]
    application: str | None = None
    arguments: tuple[str | None, ...] = ()
    argument_ends: tuple[str, ...] = ()
    unresolved: frozenset[str] = frozenset()
    environment: dict[str, str] = field(default_factory=dict)
    nvidia_style: bool = False
    incomplete: bool = False


def read_configs(paths: Sequence[Path]) -> tuple[list[Submission], list[Finding]]:
    """Work out what the files would submit to Spark. Their order does not matter.

    There is always a submission. If a file's encoding is wrong, it is empty and `incomplete`.
    """
    unique = {path.absolute(): path for path in paths}
    texts = {unique[path]: read_verbatim(unique[path]) for path in sorted(unique)}
    scripts = {path: text for path, text in texts.items() if _is_script(path, text)}
    if errors := [f for p in texts for f in check_encoding(p, texts[p], p in scripts)]:
        # Reading on would only report the effects of the encoding, such as syntax errors.
        return [Submission(f"{paths[0]}:1", {}, incomplete=True)], errors
    traces = {path: trace(path, scripts) for path in scripts}
    used = {path for each in traces.values() for path in each.used}

    reader = _Reader({path: text for path, text in texts.items() if path not in scripts})
    submissions = reader.read({path: each for path, each in traces.items() if path not in used})
    if not submissions:
        raise _nothing_to_check(texts, reader.findings)
    return submissions, list(dict.fromkeys(reader.findings))


def parse_conf(path: Path, text: str, findings: list[Finding]) -> dict[str, str]:
    """Return a conf file's `spark.` settings, and add to `findings` the keys that Spark drops."""
    try:
        entries = parse_properties(text).items()
    except UsageError as error:
        raise UsageError(f"{path}, {error}") from None
    # Java makes a key of a byte-order mark. `check_encoding` says whether that loses a setting.
    conf = {key: value.strip(_TRIMMED) for key, value in entries if not key.startswith(BOM)}
    return _known(_spark_keys(str(path), conf, findings))


class _Reader:
    """Combines each launch with the conf files and the environment that apply to it."""

    def __init__(self, conf_texts: Mapping[Path, str]) -> None:
        self.findings: list[Finding] = []
        self.confs = {p: parse_conf(p, text, self.findings) for p, text in conf_texts.items()}
        self.applied: set[Path] = set()  # the conf files that some job uses
        self.spark_env: dict[str, Text] = {}
        # For each unknown, the settings that depend on it and where each is first submitted.
        # The name "" stands for whatever settings an unknown option or a missing file may hold.
        self.unknowns: dict[Unknown, dict[str, str]] = {}

    def read(self, scripts: Mapping[Path, Trace]) -> list[Submission]:
        """Return a submission for each launch, and for each conf file that no launch uses."""
        jobs = {path: list(self.launches(path, script)) for path, script in scripts.items()}
        settings_only = [path for path in scripts if not jobs[path]]
        for path in settings_only:
            self.spark_env |= self.environment_file(path, scripts[path])
        submissions = [self.resolve(path, launch) for path in jobs for launch in jobs[path]]
        alone = [path for path in self.confs if path not in self.applied]
        job_confs = [path for path in alone if not _only_worker(self.confs[path])]
        # If nothing describes a job, the worker's files are still worth checking on their own.
        for path in job_confs or ([] if submissions else alone or settings_only[:1]):
            launch = Launch(f"{path}:1", {}, dict(self.confs.get(path, {})))
            submissions.append(self.resolve(path, launch))
        self.findings += [_unresolved(why, where) for why, where in self.unknowns.items()]
        return submissions

    def launches(self, path: Path, script: Trace) -> Iterator[Launch]:
        """Yield the script's jobs, each with the settings of the worker last started before it."""
        worker, submits = Launch("", {}), False
        for command in script.commands:
            if launch := read_submit(command):
                submits = True
                launch.environment |= _worker_variables(worker.environment)
                for file in worker.properties_files:
                    launch.conf |= _worker_keys(self.given_conf(file, path) or {})
                yield launch
            elif started := read_worker(command):
                worker = started
            elif finding := stray_finding(command):
                self.findings.append(finding)
        if not submits and len(script.variables.keys() & {*VARIABLES, "TOTAL_MEMORY"}) > 1:
            yield _nvidia_launch(path, script.variables)

    def environment_file(self, path: Path, script: Trace) -> dict[str, Text]:
        """Return the variables of a spark-env.sh, or of a script that only starts a worker."""
        variables = dict(script.variables)
        for worker in filter(None, map(read_worker, script.commands)):
            variables |= worker.environment
        if not variables.keys() & {*_ENVIRONMENT_KEYS, *_WORKER_VARIABLES}:
            raise _nothing_to_check([path], self.findings)
        return variables

    def given_conf(self, reference: Text, script: Path) -> dict[str, str] | None:
        if path := find_given(reference, script, self.confs):
            self.applied.add(path)
        return self.confs[path] if path else None

    def resolve(self, path: Path, launch: Launch) -> Submission:
        """Apply the sources of settings in Spark's order, from the weakest to the strongest."""
        environment = launch.environment | self.spark_env  # Spark sources spark-env.sh last.
        conf = {key: environment[n] for n, key in _ENVIRONMENT_KEYS.items() if environment.get(n)}
        for worker_conf in filter(_only_worker, self.confs.values()):
            conf |= worker_conf
        if path not in self.confs:
            defaults = self.given_conf("spark-defaults.conf", path) or {}
            conf |= defaults if launch.loads_defaults else _worker_keys(defaults)
        unseen = list(launch.unseen)
        for file in launch.properties_files:
            if (properties := self.given_conf(file, path)) is None:
                cause = f"the properties file {fill(file, '...')} was not given"
                unseen.append(Unknown(cause, "missing-file"))
            conf |= properties or {}
        conf |= _spark_keys(launch.origin, launch.conf, self.findings)
        conf.update(_worker_options(environment.get("SPARK_WORKER_OPTS", "")))

        # What is known of the master is its start, up to the first unknown part.
        master = fill(pieces(conf.get("spark.master", ""))[0])
        if "://" in master:  # The rest is only an address, which no static check needs.
            conf["spark.master"] = master
        values = conf | _worker_variables(environment)
        for name, text in [*values.items(), *(("", text) for text in unseen)]:
            if why := first_unknown(text):
                self.unknowns.setdefault(why, {}).setdefault(name, launch.origin)
        if master.startswith("local"):  # The core count stays unresolved, but the mode is known.
            conf["spark.master"] = master
        self.findings += launch.findings
        return Submission(
            launch.origin,
            _known(conf),
            known_end(launch.application) or None,
            tuple(word if isinstance(word, str) else None for word in launch.arguments),
            tuple(map(known_end, launch.arguments)),
            frozenset(values.keys() - _known(values)),
            _known(environment),
            launch.nvidia_style,
            incomplete=bool(unseen),
        )


def _is_script(path: Path, text: str) -> bool:
    """Tell a script from a conf file by its lines, or by its name if it has lines of both kinds."""
    text = text.removeprefix(BOM).replace("\r", "\n")  # A badly saved file is still of its kind.
    if not re.search(r"^[ \t]*+spark\.\w", text, re.MULTILINE):
        return True
    shell_line = r"^(?![ \t]*+(?:[#!]|spark\.))(?:[ \t]*+(?:export |[A-Z_]++=)|.*spark-submit\s)"
    is_mixed = text.startswith("#!/") or re.search(shell_line, text, re.MULTILINE)
    return bool(is_mixed) and path.suffix not in (".conf", ".properties")


def _nvidia_launch(path: Path, variables: Mapping[str, Text]) -> Launch:
    conf = {
        key: concat(variables.get(name, Unknown(f"{name} is not set")), unit)
        for name, (key, unit) in VARIABLES.items()
        if name != "NUM_EXECUTORS"  # NVIDIA's scripts use it only to work out the others
    }
    return Launch(f"{path}:1", dict(variables), conf, nvidia_style=True)


def _known(values: Mapping[str, Text]) -> dict[str, str]:
    return {name: text for name, text in values.items() if isinstance(text, str)}


def _spark_keys(origin: str, conf: Mapping[str, Text], findings: list[Finding]) -> dict[str, Text]:
    findings += [_ignored_key(origin, key) for key in conf if not key.startswith("spark.")]
    return {key: value for key, value in conf.items() if key.startswith("spark.")}


def _worker_keys(conf: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in conf.items() if key.startswith("spark.worker.")}


def _only_worker(conf: Mapping[str, str]) -> bool:
    """Tell whether a conf file is a worker's own, which then applies to every job."""
    return _worker_keys(conf) == conf


def _worker_variables(environment: Mapping[str, Text]) -> dict[str, Text]:
    return {name: environment[name] for name in _WORKER_VARIABLES if name in environment}


def _worker_options(options: Text) -> Iterator[tuple[str, Text]]:
    """Yield the key and value of each `-Dspark.worker.KEY=VALUE` in SPARK_WORKER_OPTS."""
    chunks = split(options, r"-D(spark\.worker\.[\w.]+)=")
    for before, key, after in zip(chunks[::2], chunks[1::2], chunks[2::2], strict=False):
        quote = re.match("[\"']", fill(after, " "))
        value = split(after, quote[0])[1] if quote else split(after, "[\\s\"']")[0]
        # An unknown directly before the option means that it is there only on some paths.
        yield fill(key), first_unknown(pieces(before)[-1]) or value


def _ignored_key(origin: str, key: str) -> Finding:
    if key.lower().startswith("spark."):
        fix = f"Write spark.{shorten(key[6:])}."
    elif re.match(r"(fs|dfs|io|mapreduce|mapred|hive|parquet)\.", key):
        fix = f"Write spark.hadoop.{shorten(key)}."
    else:
        fix = "Start the key with `spark.`, or remove it."
    message = f"{origin}: Spark ignores {shorten(key)!r}, as it does every key outside `spark.`."
    return Finding.warning("ignored-key", message, fix, (key,))


def _unresolved(why: Unknown, origins: Mapping[str, str]) -> Finding:
    origin, settings = next(iter(origins.values())), tuple(filter(None, origins))
    names = ", ".join(name or "other settings" for name in origins)
    if why.kind == "bad-arithmetic":
        message = f"{origin}: there is no value for {names}: {why.cause}."
        return Finding.error("bad-arithmetic", message, "Correct the expression.", settings)
    fix = "Give that file too." if why.kind == "missing-file" else "Write the value in the script."
    message = f"{origin}: {names} could not be resolved, and went unchecked: {why.cause}."
    return Finding.warning("unresolved", message, fix, settings)


def _nothing_to_check(paths: Iterable[Path], findings: Iterable[Finding]) -> UsageError:
    hints = "".join(f" {finding.message} {finding.fix}" for finding in list(findings)[:1])
    return UsageError(
        f"Nothing to check in {', '.join(map(str, paths)) or 'no files'}: no `spark.` setting, no "
        f"spark-submit that is reached, and not NVIDIA's variables.{hints} Give a conf file, or "
        "the script that calls spark-submit."
    )
