"""A secret that is given with --set reaches the job, and nothing else."""

import hashlib
import json
import stat
import sys
from contextlib import ExitStack
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

import sparkfit
from sparkfit.base.redaction import REDACTED, is_secret, redacted
from sparkfit.bundle.render import launcher_for
from sparkfit.launch.runtime import find_runtime
from support import assert_finding, call, cli, findings

MARK = "Pl4nted"
SECRETS = {
    "spark.hadoop.fs.s3a.secret.key": f"{MARK}/a+b= \\é'\"#$(touch pwned)",
    "spark.executorEnv.AWS_SECRET_ACCESS_KEY": f"{MARK}-env",
    "spark.db.url": f"jdbc:postgresql://db/x?user=me&password={MARK}-url",
    "spark.driver.extraJavaOptions": f"-Dstore.password='{MARK} #é\"' -Dplain=1",
    "spark.odd:name.token": MARK,
    "spark.executorEnv.OTHER_API_KEY": MARK,  # Spark's own rule would show this.
}
PINS = [f"--set={key}={value}" for key, value in SECRETS.items()]
MACHINE = {"cores": 8, "memory": "32G", "gpus": 0}

# It looks around while it runs, and prints only digests of what it was given.
JOB = """\
import hashlib, json, os, stat, urllib.error, urllib.request
import psutil
from pyspark.sql import SparkSession
spark = SparkSession.builder.getOrCreate()
context = spark.sparkContext
in_task = context.parallelize([0], 1).map(lambda _: os.environ["AWS_SECRET_ACCESS_KEY"]).first()
given = [spark.conf.get("spark.hadoop.fs.s3a.secret.key"), in_task, spark.conf.get("spark.db.url")]
given.append(spark._jvm.System.getProperty("store.password"))
own = context.getConf().get("spark.authenticate.secret")
marks = [in_task[:7], own]

def readable(folder):
    for entry in os.scandir(folder):
        if entry.is_dir(follow_symlinks=False) and entry.stat().st_mode & stat.S_IXOTH:
            yield from readable(entry)
        elif entry.is_file(follow_symlinks=False) and entry.stat().st_mode & stat.S_IROTH:
            yield entry.path

def status(port):
    try:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return opener.open(f"http://127.0.0.1:{port}/json/", timeout=5).status
    except urllib.error.HTTPError as error:
        return error.code
    except Exception:
        return None

ours = psutil.Process(int(os.environ["TOP"])).children(recursive=True)
lines = {p: " ".join(p.cmdline()) for p in ours if p.status() != psutil.STATUS_ZOMBIE}
(worker,) = (p for p, line in lines.items() if "worker.Worker" in line and p.name() == "java")
print(json.dumps({
    "given": hashlib.sha256(json.dumps(given).encode()).hexdigest(),
    "authenticates": len(own),
    "site": spark.conf.get("spark.sql.broadcastTimeout"),
    "commands": [line[:80] for line in lines.values() if any(mark in line for mark in marks)],
    "files": [p for p in readable(".") if any(m.encode() in open(p, "rb").read() for m in marks)],
    "pages": [status(s.laddr.port) for s in worker.net_connections() if s.status == "LISTEN"],
}))
"""


def holding(folder):
    files = filter(Path.is_file, Path(folder).rglob("*"))
    return {
        str(p): stat.S_IMODE(p.stat().st_mode) for p in files if MARK.encode() in p.read_bytes()
    }


@pytest.mark.spark
@pytest.mark.slow
@pytest.mark.parametrize("how", ["run.sh", "session"])
def test_a_planted_secret_is_in_the_job_and_nowhere_else(how):
    Path("job.py").write_text(JOB)
    options = {"input_size": "1M", "manager": "standalone", "scratch": "tmp", "gpus": 0}
    assert cli("generate", *PINS, job="custom", script="job.py", **options).exit_code == 0
    start = "import sparkfit; sparkfit.load_plan('sparkfit-bundle').session()\n"
    command = ["sparkfit-bundle/run.sh"]
    if how == "session":
        command = [sys.executable, "-c", f"{start}exec(open('job.py').read())"]
    Path("events").mkdir()  # An event log has what the web UI shows.
    Path("spark-defaults.conf").write_text(
        "spark.sql.broadcastTimeout 77\nspark.master yarn\nspark.redaction.regex (?i)secret\n"
        "spark.eventLog.enabled true\nspark.eventLog.compress false\nspark.eventLog.dir events\n"
    )
    site = {"SPARK_CONF_DIR": Path.cwd(), "LC_ALL": "C.UTF-8"}
    result = call("bash", "-c", 'TOP=$$ exec "$@"', "-", *command, **site)
    assert result.returncode == 0, result.stderr
    seen, given = (
        json.loads(result.stdout.splitlines()[-1]),
        [*list(SECRETS.values())[:3], f'{MARK} #é"'],
    )
    assert seen["given"] == hashlib.sha256(json.dumps(given).encode()).hexdigest()
    assert (seen["authenticates"], seen["commands"], seen["files"]) == (64, [], [])
    assert len(refusals := list(filter(None, seen["pages"]))) == 1 and refusals[0] >= 400
    assert (seen["site"], MARK in result.stdout + result.stderr) == ("77", False)
    assert any(
        b"OTHER_API_KEY" in p.read_bytes() for p in Path("events").rglob("*app-*") if p.is_file()
    )
    assert holding(".") == {"sparkfit-bundle/secrets.conf": 0o600}


@pytest.mark.parametrize(
    "options",
    [{}, {"job": "nvidia"}, {"manager": "kubernetes"}, {"manager": "slurm"}, {"manager": "yarn"}],
    ids=str,
)
def test_only_one_file_has_it_and_no_screen(options):
    screens = [cli("generate", *PINS, how, **MACHINE, **options) for how in ("--explain", "--json")]
    screens += [cli("dry-run", "--static", *how) for how in ([], ["--json"])]
    assert [each.exit_code for each in screens[:2]] == [0, 0]
    assert not [each.output for each in screens if MARK in each.output]
    assert holding(".") == {"sparkfit-bundle/secrets.conf": 0o600}
    assert not Path("sparkfit-bundle/.sparkfit-checksums.json").stat().st_mode & 0o077

    call("git", "init")
    added = call("git", "add", "--verbose", ".").stdout
    assert "run.sh" in added and "secrets.conf" not in added

    plan = sparkfit.load_plan("sparkfit-bundle")
    assert plan == sparkfit.plan(**MACHINE, **options, set=SECRETS)
    assert plan.spark_conf().items() >= SECRETS.items()
    assert MARK not in repr((plan, plan.stages, plan.findings))


def test_the_drivers_pod_mounts_them_and_a_pull_secret_is_only_a_name():
    pins = SECRETS | {"spark.kubernetes.container.image.pullSecrets": "login"}
    plan = sparkfit.plan(**MACHINE, job="custom", input_size="1G", manager="kubernetes", set=pins)
    *_, job = yaml.safe_load_all((plan.write("bundle") / "kubernetes/driver.yaml").read_text())
    kubernetes_validate.validate(job, "1.32", strict=True)
    pod = job["spec"]["template"]["spec"]
    (driver,) = pod["containers"]
    path = f"{driver['volumeMounts'][0]['mountPath']}/secrets.conf"
    assert {"name": "SPARKFIT_SECRETS_CONF", "value": path} in driver["env"]
    assert pod["volumes"][0]["secret"] == {"secretName": "sparkfit-secrets"}
    assert pod["imagePullSecrets"] == [{"name": "login"}]


@pytest.mark.parametrize("left", [None, "", "spark.hadoop.fs.s3a.secret.key x"])
def test_without_all_of_them_nothing_starts(monkeypatch, left):
    bundle = sparkfit.plan(job="custom", input_size="1G", gpus=0, set=SECRETS).write("bundle")
    (bundle / "secrets.conf").rename("moved.conf")
    if left is not None:
        (bundle / "secrets.conf").write_text(left)
    result = call(bundle / "run.sh", "job.py")
    assert result.returncode == 2
    assert "spark.db.url" in result.stderr and "SPARKFIT_SECRETS_CONF" in result.stderr
    found = findings("dry-run", "--static", bundle)[1]
    assert_finding(found, "bundle-incomplete", "error", "spark.db.url")
    with pytest.raises(sparkfit.SparkfitError, match=r"loaded without.*spark\.db\.url"):
        sparkfit.load_plan(bundle).write(bundle)
    monkeypatch.setenv("SPARKFIT_SECRETS_CONF", "moved.conf")
    assert sparkfit.dry_run(bundle, static=True).ok


def test_a_stored_plan_that_has_one_among_its_settings_keeps_it_apart():
    stored = json.loads((Path(__file__).parents[1] / "stored/format-2/plan.json").read_text())
    stored["stages"][0]["conf"] |= SECRETS
    stored["stages"][0]["reasons"] |= dict.fromkeys(SECRETS, "You pinned this with --set.")
    Path("plan.json").write_text(json.dumps(stored))
    sparkfit.load_plan("plan.json").write("bundle")
    assert holding("bundle") == {"bundle/secrets.conf": 0o600}
    assert sparkfit.load_plan("bundle").spark_conf() == stored["stages"][0]["conf"]


def test_sparks_rule_may_be_widened():
    pins = {"spark.redaction.regex": "(?i)pin", "spark.my.PIN": MARK}
    assert holding(sparkfit.plan(**MACHINE, set=pins).write("b")) == {"b/secrets.conf": 0o600}


def test_the_sites_rule_counts_wherever_ours_does(monkeypatch):
    key, rule = "spark.driver.extraJavaOptions", "(?i)secret|(?i)passcode"
    value = f"-DPasscode={MARK}"
    assert not is_secret(key, value)  # by our rule alone
    Path("spark-defaults.conf").write_text(f"spark.redaction.regex {rule}\n{key} -Da=1\n")
    monkeypatch.setenv("SPARK_CONF_DIR", str(Path.cwd()))
    plan = sparkfit.plan(**MACHINE, set={key: value})
    told = cli("dry-run", "--static", plan.write("bundle")).output
    assert key in told and MARK not in told
    with ExitStack() as stack:
        spark = launcher_for(stack, find_runtime(), plan)
        assert MARK not in spark.properties(spark.settings([plan.spark_conf()])).read_text()


def test_what_would_be_on_another_machines_command_line_is_refused():
    pins = {"spark.executor.extraJavaOptions": f"-Dpassword={MARK}"}
    with pytest.raises(sparkfit.SparkfitError, match="@FILE") as raised:
        sparkfit.plan(**MACHINE, manager="yarn", set=pins)
    assert MARK not in str(raised.value)


@pytest.mark.parametrize(
    ("key", "value", "verdict"),
    [
        ("spark.hadoop.fs.s3a.access.key", "x", True),
        ("spark.hadoop.fs.azure.account.key.me.dfs.core.windows.net", "x", True),
        ("spark.jars.repositories", "https://me:x@repo.example/", True),
        ("spark.kubernetes.authenticate.oauthToken", "x", True),
        ("spark.kubernetes.executor.secretKeyRef.KEY", "name:key", False),
        ("spark.my.url", "https://me.blob.core.windows.net/x?sv=1&sig=x", True),
        ("spark.my.url", "jdbc:sqlserver://h;uid=a;PWD=x", True),
        ("spark.sql.catalog.ice.credential", "id:x", True),
        ("spark.hadoop.fs.s3a.encryption.key", "x", True),
        ("spark.hadoop.fs.s3a.aws.credentials.provider", "a.B", False),
        ("spark.io.encryption.keySizeBits", "256", False),
        ("spark.master", "spark://host:7077", False),
    ],
)
def test_what_is_a_secret(key, value, verdict):
    assert is_secret(key, value) == verdict


@pytest.mark.parametrize(
    "text",
    [
        "jdbc:mysql://db/x?user=me&password={}",
        "jdbc:sqlserver://db;Password = {};",
        "https://me:{}@host/path",
        "-Djavax.net.ssl.keyStorePassword='a {}'",
        '{{"fs.s3a.secret.key": "a {}"}}',
        "(spark.db.password,{})",
        "spark.db.password {}",
        "spark.db.password:{}",
        "--api-token {}",
        "https://me.blob.core.windows.net/x?sv=1&sig={}",
    ],
)
def test_quoted_logs_and_configs_are_redacted(text):
    secret = text.format(MARK)
    assert MARK not in redacted(secret) and REDACTED in redacted(secret)
    Path("log").write_text(
        f'Exception in thread "main" java.lang.IllegalStateException: {secret}\n'
    )
    quoted = secret.replace("'", "")
    Path("job.sh").write_text(
        f"spark-submit --conf '{quoted.replace('=', ' ') if text[0] == 's' else 'spark.a=1'}' "
        f"--executor-memory 2g job.py --conf 'spark.db.url={quoted.replace('a ', '')}'\n"
    )
    told = [cli("diagnose", "log"), cli("dry-run", "--static", "job.sh", "--json")]
    assert "IllegalStateException" in told[0].output and "misplaced-option" in told[1].output
    assert not [each.output for each in told if MARK in each.output]


@pytest.mark.parametrize(
    "text", ["db:\n  password: {}", "<name>fs.s3a.secret.key</name>\n  <value>{}</value>"]
)
def test_yaml_and_hadoops_xml_are_redacted(text):
    assert redacted(text.format(MARK)) == text.format(REDACTED)
