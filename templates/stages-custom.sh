# shellcheck shell=bash
# shellcheck disable=SC2154  # run.sh and spark.sh set the variables
# Your own job: one application, whose output and exit status are passed on as spark-submit's are.

run_stages() {
    local status=0 command
    [[ $script || $# -gt 0 ]] ||
        misused "usage: run.sh PROGRAM [ARGUMENT...], since this bundle was written without --script."
    master=${MASTER:-$master}
    read_scratch
    scratch=${scratch:-${TMPDIR:-/tmp}}
    need_folder "$scratch" "its shuffle files"
    find_spark
    log=$private/log
    touch "$log"
    start_spark "$private"
    [[ ! $script ]] || set -- "$(ship "$bundle/$script")" "$@"
    submit_command job
    exec 3>&1 4>&2
    background /dev/null shown "${command[@]}" "$@"
    follow 0 || status=$?
    ((status == 0)) || worker_logs >&2
    exit "$status"
}

# shown COMMAND...: Spark's log is copied, so that it can be watched for executors that never come.
shown() { "$@" 2>&1 >&3 | tee -a -- "$log" >&4; }
