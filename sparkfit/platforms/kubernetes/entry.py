"""run.sh in a pod. The image is both the driver and, when Spark starts it so, an executor."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from sparkfit.launch.bundle import Bundle
from sparkfit.launch.host import folder_in

# Spark gives each of these options of an executor in a variable of its pod.
_OPTIONS = {
    "--driver-url": "DRIVER_URL",
    "--app-id": "APPLICATION_ID",
    "--executor-id": "EXECUTOR_ID",
    "--cores": "EXECUTOR_CORES",
    "--hostname": "EXECUTOR_POD_IP",
    "--podName": "EXECUTOR_POD_NAME",
    "--resourceProfileId": "RESOURCE_PROFILE_ID",
}


def main(bundle: Bundle, arguments: Sequence[str]) -> int:
    if arguments == ["executor"] and "SPARK_EXECUTOR_POD_IP" in os.environ:
        return _executor(bundle)
    if os.environ.get("POD_IP"):
        os.environ["SPARK_LOCAL_IP"] = bundle.overrides["spark.driver.host"] = os.environ["POD_IP"]
        bundle.overrides["spark.kubernetes.driver.pod.name"] = os.environ["POD_NAME"]
        bundle.overrides["spark.kubernetes.namespace"] = os.environ["POD_NAMESPACE"]
    return bundle.runner(arguments).run()


def _executor(bundle: Bundle) -> int:
    # Fetched jars and the plugin's unpacked libraries belong on the disk that the pod requested.
    work = folder_in(os.environ["SPARK_LOCAL_DIRS"].partition(",")[0], "its files")
    host = bundle.host(private=work)
    env = host.environment
    numbered = filter(None, (re.fullmatch(r"SPARK_JAVA_OPT_(\d+)", name) for name in env))
    heap = env["SPARK_EXECUTOR_MEMORY"]
    paths = (f"{host.runtime.home}/jars/*", *map(env.get, ("SPARK_CONF_DIR", "SPARK_CLASSPATH")))
    command = [str(host.runtime.java_program), f"-Djava.io.tmpdir={work}"]
    command += [env[each[0]] for each in sorted(numbered, key=lambda each: int(each[1]))]
    command += [f"-Xms{heap}", f"-Xmx{heap}", "-cp", ":".join(each or "" for each in paths)]
    command.append("org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend")
    for option, variable in _OPTIONS.items():
        command += [option, env[f"SPARK_{variable}"]]
    os.chdir(work)
    # The container's memory is planned for the JVM alone, so that takes this process's place.
    os.execve(command[0], command, {**env, "SPARK_LOCAL_IP": env["SPARK_EXECUTOR_POD_IP"]})
