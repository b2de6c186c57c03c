"""Keeps the secrets among a plan's settings apart from all that is shown or stored with it."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from sparkfit.base.errors import UsageError
from sparkfit.base.redaction import REDACTED, RULE, RULE_KEY, SPARKS_RULE, matches, secrets_among
from sparkfit.launch import layers
from sparkfit.launch.bundle import secrets_file
from sparkfit.sizing.plan import Plan


def with_secrets_apart(plan: Plan, site: Mapping[str, str]) -> Plan:
    """Move them from the stages to `secrets`."""
    try:
        secrets = secrets_among(plan.spark_conf(), site)
    except re.error as error:
        raise UsageError(
            f"{RULE_KEY}, as pinned or in the site's spark-defaults.conf, cannot be read: {error}. "
            "Write it in the syntax that Java and Python share."
        ) from None
    hidden = dict.fromkeys(secrets, REDACTED)
    stages = tuple(replace(stage, conf=stage.conf | hidden) for stage in plan.stages)
    return replace(plan, stages=stages, secrets=plan.secrets | secrets)


def with_wider_rule(plan: Plan) -> Plan:
    """Have Spark hide the secrets that its own rule would show in its web UI and event log."""
    is_enough = all(matches(SPARKS_RULE, *secret) for secret in plan.secrets.items())
    if is_enough or RULE_KEY in plan.spark_conf():
        return plan
    why = "With its default, Spark would show one of your secrets in its web UI and event log."
    stages = (
        replace(each, conf=each.conf | {RULE_KEY: RULE}, reasons=each.reasons | {RULE_KEY: why})
        for each in plan.stages
    )
    return replace(plan, stages=tuple(stages))


def with_stored_secrets(plan: Plan, bundle: Path) -> Plan:
    """Fill in the values from the bundle's file, if that is there for this user to read."""
    if not (plan.secrets and os.access(path := secrets_file(bundle), os.R_OK)):
        return plan
    stored = layers.read(path)
    return replace(plan, secrets={key: stored.get(key, REDACTED) for key in plan.secrets})
