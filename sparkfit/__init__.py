"""Spark and RAPIDS settings that fit your machine, for Criteo preprocessing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sparkfit.errors import SparkfitError

if TYPE_CHECKING:
    from sparkfit.checks.dry_run import dry_run
    from sparkfit.findings import Finding, Report
    from sparkfit.model.plan import Plan
    from sparkfit.model.plan_file import load_plan
    from sparkfit.planning import plan
    from sparkfit.running import RunResult, run

__version__ = "0.1.0"
__all__ = [
    "Finding",
    "Plan",
    "Report",
    "RunResult",
    "SparkfitError",
    "__version__",
    "dry_run",
    "load_plan",
    "plan",
    "run",
]

# Loaded on first use: every Spark task imports this package, and needs none of them.
_HOMES = {
    "Finding": "findings",
    "Plan": "model.plan",
    "Report": "findings",
    "RunResult": "running",
    "dry_run": "checks.dry_run",
    "load_plan": "model.plan_file",
    "plan": "planning",
    "run": "running",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sparkfit' has no attribute {name!r}")
    return getattr(import_module(f"sparkfit.{_HOMES[name]}"), name)
