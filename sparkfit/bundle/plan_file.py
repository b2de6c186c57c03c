"""Writing a plan as plan.json, and reading it back."""

import json
import os
from dataclasses import asdict, replace
from pathlib import Path

import msgspec

from sparkfit.base.errors import UsageError, checked
from sparkfit.base.files import read_bytes
from sparkfit.base.redaction import REDACTED
from sparkfit.base.units import MIB
from sparkfit.planning.secrets import with_secrets_apart, with_stored_secrets
from sparkfit.sizing.plan import Plan
from sparkfit.spark.managers import MANAGERS, SLURM

PLAN_FILE = "plan.json"
_NEWEST = 6


def format_for(plan: Plan) -> int:
    """The oldest format that can hold it, so that earlier releases read what they understand."""
    work = plan.work
    if work.dataset and (work.dataset.schema.keep or work.dataset.schema.verbatim):
        return 6
    if plan.secrets:
        return 5
    if plan.site.manager is SLURM:
        return 4
    if work.own:
        return 2
    has_options = work.holdout != 1 or work.max_ids or work.earlier_cardinalities
    is_new = has_options or work.output_format == "torchrec" or not work.clicks.schema.is_criteo
    return 3 if is_new else 1


def plan_json(plan: Plan) -> str:
    hidden = {"secrets": dict.fromkeys(plan.secrets, REDACTED)}
    return json.dumps({"format": plan.format} | asdict(plan) | hidden, indent=2) + "\n"


def load_plan(path: str | os.PathLike[str]) -> Plan:
    """Read the plan of a bundle, given the bundle's folder or its plan.json.

    Its secrets come from the bundle's secrets.conf. Edits to the bundle's other files are not in
    it; `dry_run` reads those.
    """
    checked(path, "path", str, os.PathLike)
    file = Path(path, PLAN_FILE) if Path(path).is_dir() else Path(path)
    # Up to format 4, secrets were stored among the other settings.
    plan = with_secrets_apart(with_stored_secrets(read_plan(file), file.parent), {})
    return replace(plan, format=format_for(plan)) if plan.secrets else plan


def read_plan(file: Path) -> Plan:
    """The plan as it is stored, without its secrets."""
    again = "Write the bundle again with `sparkfit generate`."
    try:
        document = json.loads(read_bytes(file, 16 * MIB))
        if (found := document["format"]) > _NEWEST:
            raise UsageError(f"{file} has format {found}, newer than {_NEWEST}. Upgrade sparkfit.")
        plan = msgspec.convert(document, Plan, str_keys=True)
        has_data = plan.work.own or (plan.work.dataset and plan.work.dataset.rows)
        if not (plan.stages and plan.hardware.nodes and has_data):
            raise ValueError("it has no stages, no machines or no rows")
        if len(plan.offers) != len(plan.hardware.machines) or plan.manager not in MANAGERS:
            raise ValueError("its offers do not match its machines, or its manager is unknown")
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
        msgspec.ValidationError,
    ) as error:
        raise UsageError(f"{file} is not a whole plan ({error}). {again}") from None
    return plan
