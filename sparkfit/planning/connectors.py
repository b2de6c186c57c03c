"""The connector with which Spark itself opens an object store, and which pip's Spark lacks."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace

from sparkfit.base.findings import Finding
from sparkfit.launch.runtime import CONNECTORS, has_jar, installed_home
from sparkfit.sizing.plan import Plan
from sparkfit.spark import Conf, version
from sparkfit.spark.keys import DRIVER_CLASS_PATH
from sparkfit.spark.managers import YARN
from sparkfit.storage.access import S3A
from sparkfit.storage.locations import cloud_of

PACKAGES = "spark.jars.packages"
# Documented, in Spark's POM: from each version on, its Hadoop, and the connector for GCS of a
# Hadoop that has none of its own.
_BUILT_WITH = {
    (4, 2): ("3.5.0", None),
    (4, 1): ("3.4.2", "hadoop3-2.2.28"),
    (4, 0): ("3.4.1", "hadoop3-2.2.26"),
    (3, 4): ("3.3.4", "hadoop3-2.2.14"),
    (3, 3): ("3.3.2", "hadoop3-2.2.14"),
    (0,): ("3.3.1", "hadoop3-2.2.14"),
}
_ARTIFACTS = dict(zip(("s3", "gs", "abfs"), CONNECTORS, strict=True))
_GOOGLES = "gcs-connector"
_S3A_CLASSES = "org.apache.hadoop.fs.s3a"


def with_connectors(plan: Plan, site: Mapping[str, str]) -> Plan:
    """Have Spark fetch each that the job needs, unless the site or the user may provide it."""
    pinned = plan.spark_conf()
    given = {**site, **pinned}
    urls = (*plan.job.opened_by_spark(plan.paths), given.get("spark.eventLog.dir"))
    hadoop, google = next(v for k, v in _BUILT_WITH.items() if version(plan.stack.spark) >= k)
    named = " ".join([*Conf(site).jars, *Conf(pinned).jars])
    added: dict[str, tuple[str, str]] = {}
    findings = []
    for cloud, url in {cloud_of(url): url for url in urls if cloud_of(url)}.items():
        name = _GOOGLES if cloud == "gs" and google else _ARTIFACTS[str(cloud)]
        aliases = {name, _GOOGLES if cloud == "gs" else name}
        if any(each in named or has_jar(installed_home(), each) for each in aliases):
            continue
        is_shaded = name == _GOOGLES
        artifact = f"com.google.cloud.bigdataoss:{name}:{google}:jar:shaded"
        artifact = artifact if is_shaded else f"org.apache.hadoop:{name}:{hadoop}"
        why = f"Spark {plan.stack.spark}, with its Hadoop {hadoop}, opens {url} by {artifact}."
        if is_shaded or _has_own_class_path(plan, given):
            fetch = f"run `mvn dependency:copy -Dartifact={artifact}`, and --set spark.jars=JAR"
            fix = fetch if is_shaded else f"--set {PACKAGES}={artifact}"
            findings.append(Finding.info("connector", why, f"If your Spark lacks that, {fix}."))
            continue
        before = added.get(PACKAGES) or (pinned.get(PACKAGES), plan.stages[0].reasons.get(PACKAGES))
        added[PACKAGES] = (
            ",".join(filter(None, (before[0], artifact))),
            f"{before[1] or ''} {why}".strip(),
        )
        if cloud == "s3":
            added |= {k: v for k, v in _s3_settings(hadoop) if k not in given}
    conf, reasons = ({key: pair[n] for key, pair in added.items()} for n in (0, 1))
    stages = (replace(s, conf=s.conf | conf, reasons=s.reasons | reasons) for s in plan.stages)
    return replace(plan, stages=tuple(stages), findings=(*plan.findings, *findings))


def _has_own_class_path(plan: Plan, conf: Mapping[str, str]) -> bool:
    """Such a Spark may have a connector of another Hadoop, and no way to fetch this one."""
    if plan.site.manager.runs_image and not plan.master:
        return False
    is_given = DRIVER_CLASS_PATH in conf or os.getenv("SPARK_DIST_CLASSPATH")
    return bool(is_given or plan.site.manager is YARN)


def _s3_settings(hadoop: str) -> Iterator[tuple[str, tuple[str, str]]]:
    why = "Hadoop itself knows only s3a://, and with this takes s3:// too."
    yield "spark.hadoop.fs.s3.impl", (f"{_S3A_CLASSES}.S3AFileSystem", why)
    usual = "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider"
    if version(hadoop) < (3, 4):
        usual = "com.amazonaws.auth.DefaultAWSCredentialsProviderChain"
    own = (f"{_S3A_CLASSES}.{kind}AWSCredentialsProvider" for kind in ("Temporary", "Simple"))
    why = "Hadoop's own list lacks some of AWS's usual places, such as a profile or a pod's role."
    yield f"{S3A}aws.credentials.provider", (",".join([*own, usual]), why)
