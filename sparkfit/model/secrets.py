"""Keeps the secrets among a plan's settings apart from all that is shown or stored with it."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from sparkfit.errors import UsageError
from sparkfit.files import read_text
from sparkfit.model.plan import Plan
from sparkfit.redaction import REDACTED, RULE_KEY, is_secret
from sparkfit.spark.properties import parse_properties

SECRETS_FILE = "secrets.conf"  # in the bundle
SECRETS_VARIABLE = "SPARKFIT_SECRETS_CONF"  # names that file where it is elsewhere


def with_secrets_apart(plan: Plan, site: Mapping[str, str]) -> Plan:
    """Move them from the stages to `secrets`. The plan and the `site` may add to Spark's rule."""
    conf = plan.spark_conf()
    rules = [each[RULE_KEY] for each in (site, conf) if RULE_KEY in each]
    try:
        secrets = {key: value for key, value in conf.items() if is_secret(key, value, rules)}
    except re.error as error:
        raise UsageError(f"{RULE_KEY} cannot be read: {error}. Write it more plainly.") from None
    hidden = dict.fromkeys(secrets, REDACTED)
    stages = tuple(replace(stage, conf=stage.conf | hidden) for stage in plan.stages)
    return replace(plan, stages=stages, secrets=plan.secrets | secrets)


def secrets_file(bundle: Path) -> Path:
    return Path(os.environ.get(SECRETS_VARIABLE) or bundle / SECRETS_FILE)


def with_stored_secrets(plan: Plan, bundle: Path) -> Plan:
    """Fill in the values from the bundle's file, if that is there for this user to read."""
    if not (plan.secrets and os.access(path := secrets_file(bundle), os.R_OK)):
        return plan
    stored = parse_properties(read_text(path))
    return replace(plan, secrets={key: stored.get(key, REDACTED) for key in plan.secrets})
