"""The root cause of failures, in the text that real Python and a real JVM write for them."""

import sys

import pytest

from sparkfit.base.traces import root_cause
from support import call


def test_a_python_traceback():
    assert root_cause(call(sys.executable, "-c", "{}['day']").stderr) == "KeyError: 'day'"


@pytest.mark.spark
def test_a_jvm_that_does_not_start():
    assert "-XX:Nonsense"[4:] in root_cause(call("java", "-XX:Nonsense").stderr)


def test_a_trace_that_spark_survived_is_passed_over():
    log = (
        "26/01/01 10:00:00 WARN Utils: retrying\njava.net.BindException: Address in use\n"
        "26/01/01 10:00:01 ERROR SparkContext: Error initializing SparkContext.\n"
        "org.apache.spark.SparkException: outer\n\tat a.B.c(B.scala:1)\n"
        "Caused by: java.io.IOException: inner\n\t... 3 more\n"
        "2026-01-01T10:00:02 ERROR Utils: stopping\njava.lang.NullPointerException: later\n"
    )
    assert root_cause(log) == "java.io.IOException: inner"
