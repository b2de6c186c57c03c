# shellcheck shell=bash
# shellcheck disable=SC2154  # run.sh and spark.sh set the variables
# Your own job: one application, whose output and exit status are passed on as spark-submit's are.

read_arguments() {
    [[ $script || $# -gt 0 ]] ||
        misused "usage: run.sh PROGRAM [ARGUMENT...], since this bundle was written without --script."
    master=${MASTER:-$master} log=''
    read_scratch
}

run_stages() {
    local status=0 command
    find_spark
    scratch=${SPARKFIT_SPILL:-$scratch}
    if [[ ! $scratch ]]; then # The job then spills where it would without sparkfit.
        SPARKFIT_LOCAL_DIRS=${SPARK_LOCAL_DIRS:-$("$python" -I "$bundle/layers.py" --site spark.local.dir)}
        export SPARKFIT_LOCAL_DIRS
        scratch=${TMPDIR:-/tmp}
    fi
    need_folder "$scratch" "its shuffle files"
    start_spark "$private"
    cp -P -- "$private/spill" "$private/abandoned"
    log=$private/waiting
    touch "$log"
    [[ ! $script ]] || set -- "$(ship "$bundle/$script")" "$@"
    submit_command job
    exec 3>&1 4>&2
    background /dev/null shown "${command[@]}" "$@"
    follow 0 || status=$?
    ((status == 0)) || worker_logs >&2
    exit "$status"
}

# shown COMMAND...: the lines that `watch` looks for are also kept for it.
shown() {
    local status=0
    exec 5> >(tee >(grep -a --line-buffered -E "$WATCHED" >>"$log") >&4)
    "$@" >&3 2>&5 5>&- || status=$?
    exec 5>&-
    # A process that outlives the JVM keeps the pipe open, so its end is not awaited for ever.
    timeout --foreground 5 tail -s 0.05 --pid=$! -f /dev/null || true
    return "$status"
}
