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
    scratch=${SPARKFIT_SPILL:-${scratch:-${TMPDIR:-/tmp}}}
    need_folder "$scratch" "its shuffle files"
    find_spark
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
shown() { "$@" 2>&1 >&3 | tee >(grep -a --line-buffered -E "$WATCHED" >>"$log") >&4; }
