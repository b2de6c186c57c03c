#!/usr/bin/env bash
# The image is both an executor, which Spark starts with the argument `executor`, and run.sh.
# shellcheck disable=SC2154  # Spark sets the variables in an executor's pod
set -euo pipefail
[[ ${1:-} == executor ]] || exec /opt/bundle/run.sh "$@"

options=()
while read -r name; do options+=("${!name}"); done < <(compgen -v SPARK_JAVA_OPT_ | sort -V)
# Fetched jars and the plugin's unpacked libraries belong on the disk that the pod requested.
work=$(mktemp -d -p "${SPARK_LOCAL_DIRS%%,*}")
cd -- "$work"
JAVA_TOOL_OPTIONS=$(bash /opt/bundle/name-user.sh "$PWD")
export JAVA_TOOL_OPTIONS SPARK_LOCAL_IP=$SPARK_EXECUTOR_POD_IP
exec "$JAVA_HOME/bin/java" "-Djava.io.tmpdir=$PWD" "${options[@]}" \
    "-Xms$SPARK_EXECUTOR_MEMORY" "-Xmx$SPARK_EXECUTOR_MEMORY" \
    -cp "$SPARK_HOME/jars/*:${SPARK_CONF_DIR:-}:${SPARK_CLASSPATH:-}" \
    org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend \
    --driver-url "$SPARK_DRIVER_URL" --app-id "$SPARK_APPLICATION_ID" \
    --executor-id "$SPARK_EXECUTOR_ID" --cores "$SPARK_EXECUTOR_CORES" \
    --hostname "$SPARK_EXECUTOR_POD_IP" --podName "$SPARK_EXECUTOR_POD_NAME" \
    --resourceProfileId "$SPARK_RESOURCE_PROFILE_ID"
