"""What becomes of the site's spark-defaults.conf under a plan."""

from collections.abc import Iterator

from sparkfit.base.findings import Finding, listed
from sparkfit.base.redaction import REDACTED, secrets_among
from sparkfit.check.setup import Application
from sparkfit.launch.layers import layered, site_defaults
from sparkfit.sizing.plan import Plan
from sparkfit.spark import keys


def check_site(application: Application, plan: Plan) -> Iterator[Finding]:
    """Name the site's settings that are outranked."""
    site = site_defaults()
    launched = {keys.MASTER: plan.master or f"a {plan.manager} master", keys.DEPLOY_MODE: "client"}
    final = layered(site, [launched | application.spark_conf], plan.fallbacks)

    def is_kept(key: str) -> bool:  # A list is kept if its entries are.
        return set(site[key].split(",")) <= set(final.get(key, "").split(","))

    if outranked := tuple(key for key in site if not is_kept(key)):
        before, after = (
            each | dict.fromkeys(secrets_among(each, final), REDACTED) for each in (site, final)
        )
        changes = [f"{key}={before[key]} (now {after.get(key, 'unset')})" for key in outranked]
        message = f"The site's spark-defaults.conf stays in force, except for {listed(changes)}."
        fix = "To keep one, pin it with --set. For the master, give --master or --manager."
        yield Finding.info("site-outranked", message, fix, outranked)
