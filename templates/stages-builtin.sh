# shellcheck shell=bash
# shellcheck disable=SC2154  # run.sh and spark.sh set the variables
# sparkfit's own job: one application, which keeps its own record of what is finished.

driver_modules=(msgspec numpy psutil pyarrow yaml)

run_stages() {
    open_log
    find_spark "${driver_modules[@]}"
    [[ $spark_version != [0-2].* && $spark_version != 3.[0-4].* ]] ||
        die "The job needs Spark 3.5 or later, not $spark_version. Run pip install pyspark==$planned_spark."
    start_spark
    own_python
    say "Spark's log is $log"
    submit job --py-files "$(ship "$bundle/sparkfit.zip")" "$(ship "$bundle/job.py")" \
        "$bundle/job.json" "$input" "$output" ${scratch:+"$scratch"}
}
