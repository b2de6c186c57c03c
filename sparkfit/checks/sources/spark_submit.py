"""spark-submit's command line, and the worker's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import pairwise

from sparkfit.findings import Finding
from sparkfit.shell.interpreter import Command
from sparkfit.shell.text import fill, first_gap, is_known, shorten

# Documented: SparkSubmitOptionParser and SparkSubmitArguments, 3.0 to 4.2.
FLAG_KEYS = {
    "--archives": "spark.archives",
    "--deploy-mode": "spark.submit.deployMode",
    "--driver-class-path": "spark.driver.extraClassPath",
    "--driver-cores": "spark.driver.cores",
    "--driver-default-class-path": "spark.driver.defaultExtraClassPath",
    "--driver-java-options": "spark.driver.extraJavaOptions",
    "--driver-library-path": "spark.driver.extraLibraryPath",
    "--driver-memory": "spark.driver.memory",
    "--exclude-packages": "spark.jars.excludes",
    "--executor-cores": "spark.executor.cores",
    "--executor-memory": "spark.executor.memory",
    "--files": "spark.files",
    "--jars": "spark.jars",
    "--keytab": "spark.kerberos.keytab",
    "--master": "spark.master",
    "--name": "spark.app.name",
    "--num-executors": "spark.executor.instances",
    "--packages": "spark.jars.packages",
    "--principal": "spark.kerberos.principal",
    "--py-files": "spark.submit.pyFiles",
    "--queue": "spark.yarn.queue",
    "--remote": "spark.remote",
    "--repositories": "spark.jars.repositories",
    "--total-executor-cores": "spark.cores.max",
}
_FILE_OPTIONS = ("--properties-file", "--extra-properties-file")
_WITH_VALUE = {*FLAG_KEYS, *_FILE_OPTIONS, "--conf", "-c", "--class", "--proxy-user"}
_SWITCHES = {"--supervise", "--verbose", "-v", "--load-spark-defaults"}
_NO_JOB = {"--help", "-h", "--version", "--kill", "--status"}
_OPTIONS = _WITH_VALUE | _SWITCHES | _NO_JOB

_LAUNCHER = re.compile(r"(.*/)?(spark[23]?-submit|spark-shell|spark-sql|pyspark)", re.DOTALL)
_WORKER = re.compile(r".*(start-(worker|slave)\.sh|\.deploy\.worker\.Worker)", re.DOTALL)
_WRAPPER = re.compile(
    r"(.*/)?(exec|time|nohup|env|sudo|command|nice|timeout|setsid|stdbuf|taskset|numactl|srun"
    r"|docker|podman|kubectl|ssh|bash|sh|spark-class|spark-daemon\.sh)"
)
_WORKER_FLAGS = {
    "-c": "SPARK_WORKER_CORES",
    "--cores": "SPARK_WORKER_CORES",
    "-m": "SPARK_WORKER_MEMORY",
    "--memory": "SPARK_WORKER_MEMORY",
}


@dataclass
class Launch:
    """What one command line says. Its text may have gaps."""

    origin: str
    environment: dict[str, str]
    conf: dict[str, str] = field(default_factory=dict)
    properties_files: list[str] = field(default_factory=list)
    loads_defaults: bool = True
    application: str | None = None
    arguments: tuple[str, ...] = ()
    unseen: list[str] = field(default_factory=list)  # gaps that may hold any option
    findings: list[Finding] = field(default_factory=list)

    def reject(self, problem: str, fix: str) -> None:
        message = f"{self.origin}: spark-submit will stop: {problem}."
        self.findings.append(Finding("bad-option", "error", message, fix))


def read_submit(command: Command) -> Launch | None:
    """The job that `command` submits; None if it does something else."""
    found = _unwrap(command, _LAUNCHER)
    unknown = first_gap(command.words[0]) and not fill(command.words[0])
    if (
        not found
        and unknown
        and {"--master", "--executor-memory", "--conf"} & {*command.words[1:2]}
    ):
        found = Launch(command.origin, dict(command.environment)), command.words[1:]
    if not found or not found[1] or found[1][0] in _NO_JOB:
        return None
    launch, words = found[0], list(reversed(found[1]))
    flags: dict[str, str] = {}
    files: dict[str, list[str]] = {option: [] for option in _FILE_OPTIONS}
    while words:
        word = words.pop()
        # A gap before an option means that the option is there only on some paths.
        doubt, name, equals, value = _split_option(word)
        if name in _WITH_VALUE:
            if not equals and not words:
                launch.reject(f"{name} has no value", "Put the value after it.")
                break
            value = value if equals else words.pop()
            if name in FLAG_KEYS:
                flags[FLAG_KEYS[name]] = doubt + value
            elif name in files:
                files[name].append(value)
            elif name in ("--conf", "-c"):
                _add_conf(launch, value, doubt)
        elif name in _OPTIONS:
            pass
        elif not fill(word) and word and _may_be_options(words):
            launch.unseen.append(word)
        elif word.startswith("-") and is_known(name):
            if _is_shell(command):
                break
            launch.reject(f"it has no option {shorten(name)}", _nearest_option(name))
            if words and not equals and _may_be_options(words[:-1]):
                words.pop()
        else:
            launch.application, launch.arguments = word, tuple(reversed(words))
            break
    launch.conf |= flags
    launch.properties_files = files["--properties-file"][-1:] + files["--extra-properties-file"]
    launch.loads_defaults = not files["--properties-file"] or "--load-spark-defaults" in found[1]
    _warn_of_late_options(launch)
    return launch


def read_worker(command: Command) -> Launch | None:
    """The standalone worker that `command` starts, its flags turned into Spark's variables."""
    found = _unwrap(command, _WORKER)
    if not found:
        return None
    launch, words = found
    for option, value in pairwise(words):
        if option in _WORKER_FLAGS:
            launch.environment[_WORKER_FLAGS[option]] = value
        elif option == "--properties-file":
            launch.properties_files = [value]
    return launch


def stray_finding(command: Command) -> Finding | None:
    """A verdict on a command that holds Spark's options but does not pass them to Spark."""
    first = command.words[0]
    if first.partition("=")[0] in _WITH_VALUE:
        return Finding(
            "broken-continuation",
            "error",
            f"{command.origin}: {shorten(fill(first))} starts a command of its own, so "
            "spark-submit gets neither it nor what follows.",
            "End the line before it with a backslash, with no blank or comment after it or between "
            "the lines.",
        )
    if (first == "eval" or _WRAPPER.fullmatch(first)) and re.search(
        r"spark-submit\s+\S", " ".join(command.words)
    ):
        return Finding(
            "unresolved",
            "warning",
            f"{command.origin}: this spark-submit is not checked, because it is text handed to "
            f"`{fill(first)}`.",
            "Call spark-submit directly, with its options in an array.",
        )
    return None


def _unwrap(command: Command, program: re.Pattern[str]) -> tuple[Launch, Sequence[str]] | None:
    """The arguments of `program`, if `command` runs it directly or through `nohup` and kin."""
    environment = dict(command.environment)
    for index, word in enumerate(command.words):
        if program.fullmatch(fill(word)):
            return Launch(command.origin, environment), command.words[index + 1 :]
        if not index and not _WRAPPER.fullmatch(fill(word)):
            break
        name, equals, value = word.partition("=")
        if equals and name.isidentifier():
            environment[name] = value
    return None


def _is_shell(command: Command) -> bool:
    """spark-shell and spark-sql have options of their own."""
    return any(word.endswith(("spark-shell", "spark-sql")) for word in command.words)


def _split_option(word: str) -> tuple[str, str, str, str]:
    doubt = first_gap(word) if word.startswith("\0") else ""
    return doubt, *re.sub(r"^(\0\w*\0)+", "", word).partition("=")


def _may_be_options(following: list[str]) -> bool:
    """Whether an unknown word comes before the application, judged by the next known one."""
    word = next(filter(None, map(fill, reversed(following))), "")
    return word.partition("=")[0] in _OPTIONS or word.endswith((".py", ".jar", ".R"))


def _add_conf(launch: Launch, pair: str, doubt: str) -> None:
    key, equals, value = _split_option(pair)[1:] if doubt else pair.partition("=")
    if not is_known(key) or (doubt and not equals):
        launch.unseen.append(pair)
    elif equals:
        launch.conf[key] = doubt + value
    else:
        launch.reject(f"--conf {shorten(key)} has no `=`", "Write KEY=VALUE, with no blanks.")


def _nearest_option(name: str) -> str:
    near = get_close_matches(name[:60], sorted(_OPTIONS), n=1, cutoff=0.75)
    return f"Write {near[0]}." if near else "Put the job's own options after the application."


def _warn_of_late_options(launch: Launch) -> None:
    for word, following in zip(launch.arguments, (*launch.arguments[1:], ""), strict=False):
        key = FLAG_KEYS.get(word.partition("=")[0], "")
        sizes = key.startswith(("spark.executor.", "spark.driver.", "spark.cores."))
        if (sizes and key not in launch.conf) or (word == "--conf" and following[:6] == "spark."):
            launch.findings.append(
                Finding(
                    "misplaced-option",
                    "warning",
                    f"{launch.origin}: {shorten(fill(f'{word} {following}', '...'))} comes after "
                    "the application, so the job gets it and Spark does not.",
                    "Move it before the application's name.",
                )
            )
