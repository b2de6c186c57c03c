"""What cannot start is refused when planning, and what a cluster must have is said."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest
import yaml

import sparkfit
from preprocess import oracle
from sparkfit.sizing.plan import Paths
from support import assert_finding, by_id, errors, findings

MIB, GIB = 2**20, 2**30
PODS = {"profile": "g5.12xlarge", "nodes": 4, "manager": "kubernetes"}
THEIR_IMAGE = {"profile": "dgx-2", "job": "nvidia", "stack": "nvidia-image"}
VOLUME = "spark.kubernetes.executor.volumes.persistentVolumeClaim"


def found(plan):
    return {each.id: each for each in plan.findings}


def claim(name, path, **mount):
    pins = {f"{VOLUME}.{name}.mount.{key}": value for key, value in mount.items()}
    return pins | {f"{VOLUME}.{name}.mount.path": path, f"{VOLUME}.{name}.options.claimName": name}


def manifests(plan):
    files = sorted(plan.write("bundle").glob("kubernetes/*.yaml"))
    *_, job, executor = [each for file in files for each in yaml.safe_load_all(file.read_text())]
    return job, job["spec"]["template"]["spec"], executor["spec"]


@pytest.mark.parametrize(
    ("options", "id", "mended"),
    [
        (PODS | {"job": "nvidia"}, "cannot-run", {"job": "builtin"}),
        (PODS | THEIR_IMAGE, "cannot-run", {"job": "builtin", "stack": "current"}),
        (THEIR_IMAGE | {"manager": "yarn"}, "cannot-run", {"stack": "current"}),
        (THEIR_IMAGE | {"rapids_version": "22.02.0"}, "cannot-run", {"stack": "current"}),
        (THEIR_IMAGE | {"gpus": 0, "spark_version": "3.5.6"}, "cannot-run", {"stack": "current"}),
        (PODS | {"input": "/home/me/days"}, "path-not-mounted", {"input": "/data/days"}),
        (PODS | {"output": "/database/out"}, "path-not-mounted", {"output": "/data/out"}),
        (PODS | {"scratch": "/scratch"}, "path-not-mounted", {"scratch": "/data/scratch"}),
        (
            PODS
            | {"output": "/in/out", "set": claim("a", "/in", readOnly=True) | claim("b", "/w")},
            "path-not-mounted",
            {"output": "/w/out"},
        ),
    ],
)
def test_a_refusal_names_the_nearest_that_runs(options, id, mended):
    with pytest.raises(sparkfit.SparkfitError) as refusal:
        sparkfit.plan(**options)
    (finding,) = refusal.value.findings
    assert finding.id == id
    assert all(f"--{name} {value}" in finding.fix for name, value in mended.items())
    assert sparkfit.dry_run(sparkfit.plan(**options | mended), static=True).ok


@pytest.mark.parametrize(
    ("places", "cause"),
    [
        ({"input": "days", "output": "days"}, "holds the input"),
        ({"input": "days", "output": "link"}, "holds the input"),
        ({"input": "days", "output": "days", "job": "nvidia"}, "holds the input"),
        ({"input": "hdfs:/x/in", "output": "hdfs:/x/", "scratch": "tmp"}, "holds the input"),
        ({"input": "s3://b/x/in", "output": "s3a://b//x/", "profile": "dgx-2"}, "holds the input"),
        ({"output": "hdfs://head/out"}, "--scratch"),
        ({"input": "hdfs://head/in", "output": "s3://bucket/out"}, "--scratch"),
        ({"scratch": "hdfs:///tmp"}, "cannot be a URL"),
        ({"scratch": "s3://bucket/tmp", "job": "nvidia"}, "cannot be a URL"),
        ({"output": "out", "scratch": "out/tmp"}, "inside the output"),
        ({"output": "."}, "current folder"),
        ({"output": "out", "scratch": "days/day_0"}, "is a file"),
        ({"output": "days/day_0/deeper/out"}, "is a file"),
        ({"output": "/proc"}, "mount point"),
        (PODS | {"output": "/data", "input": "hdfs://head/in"}, "mount point"),
        (PODS | {"input": "oss://bucket/in"}, "no connector for oss://"),
        (PODS | {"output": "/data/criteo"}, "holds the input"),
    ],
)
def test_paths_that_the_job_would_refuse_are_refused_first(tmp_path, places, cause):
    (tmp_path / "link").symlink_to(oracle.write_days(tmp_path / "days", oracle.random_days(0, [9])))
    for command, status in (("generate", 2), ("dry-run", 1)):
        code, faults = findings(command, gpus=0, **places)
        assert code == status
        assert cause in json.dumps(faults)
    assert not (tmp_path / "sparkfit-bundle").exists()


@pytest.mark.parametrize(
    ("pins", "cause"),
    [
        ({"spark.kubernetes.executor.limit.cores": 2}, "below"),
        ({"spark.kubernetes.container.image.pullPolicy": "always"}, "Always"),
        ({"spark.kubernetes.container.image": "registry.example/Sparkfit"}, "image's name"),
        ({"spark.kubernetes.namespace": "Bad_NS"}, "lower-case"),
        ({f"{VOLUME}.spark-local-dir-1.mount.path": "/fast"}, "claimName"),
        (claim("OnDemand", "/data"), "shared persistent volume claim"),
    ],
)
def test_a_pinned_setting_with_which_no_pod_would_start_is_refused(pins, cause):
    with pytest.raises(sparkfit.SparkfitError, match=cause):
        sparkfit.plan(**PODS, set=pins)


def test_nvidias_image_is_not_suggested_where_it_cannot_run():
    with pytest.raises(sparkfit.SparkfitError, match="Update the driver, or use CPUs"):
        sparkfit.plan(profile="dgx-spark", driver_version="515.43")


def test_a_stored_plan_that_cannot_start_fails_its_dry_run():
    plan = sparkfit.plan(**PODS)
    for broken, id in (
        (replace(plan, paths=Paths(output="/home/me/out")), "path-not-mounted"),
        (replace(plan, paths=Paths(output="hdfs://head/out")), "paths-conflict"),
        (replace(plan, stack=replace(plan.stack, name="nvidia-image")), "cannot-run"),
    ):
        assert id in errors(sparkfit.dry_run(broken, static=True))


@pytest.mark.parametrize(
    ("options", "id"),
    [
        ({"output": "taken"}, "output-occupied"),
        ({"output": "taken", "job": "nvidia"}, "output-occupied"),
        ({"job": "nvidia", "dlrm_checkout": "taken"}, "checkout-missing"),
    ],
)
def test_what_can_yet_be_mended_is_planned_and_fails_the_dry_run(tmp_path, options, id):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken" / "thesis.tex").touch()
    oracle.write_days(tmp_path / "days", oracle.random_days(0, [9]))
    plan = sparkfit.plan(gpus=0, input="days", **options)
    assert id in errors(sparkfit.dry_run(plan, static=True))


def test_an_arm_machine_is_told_which_jar_it_needs():
    plan = sparkfit.plan(profile="dgx-spark")
    assert ":26.08.1:jar:cuda12-arm64" in found(plan)["plugin-jar-missing"].fix
    on_it = replace(plan.hardware, detected=True)
    assert "plugin-jar-missing" in errors(
        sparkfit.dry_run(replace(plan, hardware=on_it), static=True)
    )
    x86 = sparkfit.plan(profile="dgx-spark", rapids_jar="rapids-4-spark_2.13-26.08.1.jar")
    assert "not for aarch64" in found(x86)["plugin-jar-missing"].message
    for supplied in ({"rapids_jar": "/jars/plugin.jar"}, {"manager": "kubernetes"}):
        assert "plugin-jar-missing" not in found(sparkfit.plan(profile="dgx-spark", **supplied))


def test_another_jar_neither_replaces_the_plugin_nor_counts_as_it():
    aws = {"spark.jars.packages": "org.apache.hadoop:hadoop-aws:3.5.0"}
    plan = sparkfit.plan(profile="g5.xlarge", set=aws)
    assert plan.spark_conf()["spark.jars.packages"].split(",") == [*aws.values(), *plan.stack.jars]
    assert "plugin-jar-missing" in found(sparkfit.plan(profile="dgx-spark", set=aws))
    assert sparkfit.plan(**PODS, input="s3a://bucket/in", set=aws).stages


def test_an_edit_that_the_manifests_do_not_follow_is_an_error():
    bundle = sparkfit.plan(**PODS).write("bundle")
    with (bundle / "spark-defaults.conf").open("a") as conf:
        conf.write("spark.kubernetes.container.image registry.example/other\n")
    assert errors(sparkfit.dry_run(bundle, static=True)) == {"manifest-stale"}


def test_somebody_elses_config_needs_no_scratch_for_a_url(tmp_path):
    (tmp_path / "job.conf").write_text("spark.driver.memory 1g\n")
    assert findings("dry-run", "job.conf", "--static", job="builtin", output="s3a://b/o")[0] == 0


def test_the_plugins_shuffle_buffers_and_files_are_budgeted():
    def plan(spark, manager):
        return sparkfit.plan(profile="g5.12xlarge", spark_version=spark, manager=manager)

    # The plugin turns its shuffle manager on for Spark 4 only: 128 MiB for each of 48 tasks.
    old, new = (plan(spark, "standalone") for spark in ("3.5.9", "4.2.0"))
    assert new.peak_ram_bytes - old.peak_ram_bytes == 48 * 128 * MIB
    pods = plan("4.2.0", "kubernetes")
    assert "shuffle buffers 1.5 GiB" in pods.stages[0].reasons["spark.executor.memoryOverhead"]
    # Four executors and the driver each hold the jar and what it unpacks to; a pod, neither.
    assert new.scratch_bytes - pods.scratch_bytes > 4 * (1.49e9 + 1e9)


def test_pods_request_the_disk_that_they_spill_to():
    plan = sparkfit.plan(**PODS)
    request = manifests(plan)[2]["containers"][0]["resources"]["requests"]["ephemeral-storage"]
    shuffled = plan.job.dataset.rows * 88  # bytes a row, as measured
    assert 1 < (int(request.removesuffix("Gi")) * GIB - 1.5e9) * 16 / shuffled < 2
    assert found(plan)["pod-disks"].severity == "warning"
    assert found(sparkfit.plan(**PODS, backend="arrow"))["pod-disks"].severity == "info"


def test_the_driver_follows_the_settings_that_are_pinned_for_executors():
    pins = claim("logs", "/mnt/logs", readOnly=True, subPath="criteo") | claim("work", "/mnt/work")
    pins |= claim("spark-local-dir-1", "/fast") | {
        "spark.kubernetes.namespace": "team",
        "spark.kubernetes.node.selector.pool": "gpus",
        "spark.kubernetes.container.image": "registry.example/sparkfit",
        "spark.kubernetes.container.image.pullSecrets": "a, b",
    }
    plan = sparkfit.plan(**PODS, set=pins)
    job, driver, executor = manifests(plan)
    (container,) = driver["containers"]
    assert job["metadata"]["namespace"] == "team"
    assert container["args"] == ["/mnt/logs/criteo", "/mnt/work/criteo-binary"]
    assert container["volumeMounts"] == [
        {"name": "logs", "mountPath": "/mnt/logs", "subPath": "criteo", "readOnly": True},
        {"name": "work", "mountPath": "/mnt/work"},
    ]
    assert driver["nodeSelector"] == {"pool": "gpus"}
    assert driver["imagePullSecrets"] == [{"name": "a"}, {"name": "b"}]
    policy = plan.spark_conf()["spark.kubernetes.container.image.pullPolicy"]
    assert container["imagePullPolicy"] == policy == "Always"
    assert executor["securityContext"]["fsGroup"]
    assert "volumes" not in executor  # Spark adds them, and a name may not be there twice


@pytest.mark.parametrize(("gpus", "file"), [(0, "yarn-cpu.xml"), (4, "yarn-gpu.xml")])
def test_a_cluster_with_the_bundles_yarn_settings_takes_the_plan(gpus, file):
    options = {"profile": "g5.12xlarge", "gpus": gpus, "manager": "yarn", "spark_version": "4.2.0"}
    plan = sparkfit.plan(**options)
    assert {"yarn-java", "yarn-maximum", "yarn-user"} <= found(plan).keys()
    site = plan.write("bundle") / file
    values = {p.findtext("name"): p.findtext("value") for p in ElementTree.parse(site).getroot()}
    assert values["yarn.nodemanager.linux-container-executor.nonsecure-mode.limit-users"] == "false"
    conf = "bundle/spark-defaults.conf"
    assert findings("dry-run", conf, "--static", yarn_site=site, **options)[0] == 0

    told = sparkfit.plan(**options, yarn_site=site, set="spark.executorEnv.JAVA_HOME=/opt/17")
    assert not {"yarn-java", "yarn-maximum", "yarn-no-gpus"} & found(told).keys()
    assert told.spark_conf()["spark.yarn.appMasterEnv.JAVA_HOME"] == "/opt/17"


def test_scratch_with_a_comma(tmp_path):
    def plan(scratch):
        return sparkfit.plan(input=days, gpus=0, scratch=scratch)

    days = oracle.write_days(tmp_path / "days", oracle.random_days(0, [20, 20]))
    assert found(plan("a,b"))["scratch-comma"].severity == "warning"
    with pytest.raises(sparkfit.SparkfitError, match="not a list"):
        plan(f"{tmp_path}/a,{tmp_path}/b")
    (tmp_path / "a,b").mkdir()
    assert "scratch-comma" not in found(plan("a,b/tmp"))


def test_a_misspelt_setting_of_the_job_is_named():
    plan = sparkfit.plan(gpus=0, set="spark.sparkfit.chunkrows=9000")
    assert_finding(by_id(plan.findings), "no-effect", "warning", "chunkRows")
