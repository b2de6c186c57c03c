"""The library as a programmer meets it: signatures, docstrings, reprs and wrong arguments."""

import inspect
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

import sparkfit
from sparkfit.planning.options import Options
from support import cli

SMALL = {"cores": 4, "memory": "16G", "gpus": 0}


@pytest.mark.parametrize("function", [sparkfit.plan, sparkfit.run])
def test_every_planning_option_is_a_keyword_with_the_same_default(function):
    parameters, usage = inspect.signature(function).parameters, cli("generate", "--help").stdout
    assert parameters.keys() - {"spark", "progress", "misspelt"} == {
        f.name for f in fields(Options)
    }
    for name in parameters.keys() - {"spark", "progress", "misspelt", "input", "output"}:
        assert Options.of(**{name: parameters[name].default}) == Options()
        assert f"--{name.replace('_', '-')} " in usage


def test_everything_public_has_its_own_docstring():
    for name in set(sparkfit.__all__) - {"__version__"}:
        public = getattr(sparkfit, name)
        assert public.__doc__.partition("\n")[0].endswith(".")  # a dataclass's default does not
        for member, value in vars(public).items() if inspect.isclass(public) else ():
            if not member.startswith("_") and (callable(value) or isinstance(value, property)):
                assert value.__doc__, f"{name}.{member}"


def test_a_plan_and_progress_read_at_a_glance():
    assert repr(sparkfit.plan("criteo-kaggle", **SMALL)) == (
        "<Plan for criteo-kaggle on described machine: arrow, local, 1 executor, 4 slots, "
        "1.3 GiB RAM>"
    )
    assert str(sparkfit.Progress("encode", "running", 0.25, 20)) == "encode   25%, 60 s left"
    assert str(sparkfit.Progress("count", "done", 1, 150)) == "count   done in 2.5 min"


@pytest.mark.parametrize("option", [each.name for each in fields(Options)])
@pytest.mark.parametrize("value", [1.5, [3], {3: 4}, b"x", object()], ids=type)
def test_an_option_of_the_wrong_type_is_our_own_error(option, value):
    with pytest.raises(sparkfit.SparkfitError, match=option.replace("_", ".")):
        sparkfit.plan(**SMALL | {option: value})


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda plan: sparkfit.plan(3), "dataset"),
        (lambda plan: sparkfit.plan(set=5), "set"),
        (lambda plan: sparkfit.plan(set={"spark.task.cpus": [2]}), "spark.task.cpus"),
        (lambda plan: sparkfit.plan(skip_bad_rows="no"), "skip_bad_rows"),
        (lambda plan: sparkfit.load_plan(None), "path"),
        (lambda plan: sparkfit.dry_run(plan.spark_conf()), "plan"),
        (lambda plan: sparkfit.dry_run(plan, static="no"), "static"),
        (lambda plan: sparkfit.dry_run(plan, master=7077), "master"),
        (lambda plan: sparkfit.dry_run(plan, timeout="60"), "timeout"),
        (lambda plan: sparkfit.run(["day_0"], "out"), "input"),
        (lambda plan: sparkfit.run("days", "out", spark="local[2]"), "spark"),
        (lambda plan: sparkfit.run("days", "out", progress=True), "progress"),
        (lambda plan: plan.spark_conf(1), "stage"),
        (lambda plan: plan.write(3), "directory"),
        (lambda plan: plan.write("bundle", force="no"), "force"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(call, name):
    with pytest.raises(sparkfit.SparkfitError, match=f"{name} must be of type"):
        call(sparkfit.plan(**SMALL))


def test_looser_arguments_that_programs_already_pass_still_work():
    strict = sparkfit.plan(
        **SMALL, seed=5, skip_bad_rows=True, output="out", set={"spark.task.cpus": 2}
    )
    loose = {"cores": "4", "memory": 16 * 2**30, "gpus": "0", "seed": "5", "format": None}
    assert strict == sparkfit.plan(
        **loose, skip_bad_rows=np.True_, output=Path("out"), set="spark.task.cpus=2"
    )
