# shellcheck shell=bash
# shellcheck disable=SC2154  # run.sh and spark.sh set the variables
# NVIDIA's job, unmodified: four Spark applications, then its conversion to split binary.

readonly MARK=.sparkfit-run # in each folder that we fill: what it is made from, and what is done

run_stages() {
    open_log
    export LC_ALL=C # the conversion joins files in the order of their names
    checkout=$(realpath -m -- "${DLRM_CHECKOUT:-${checkout:-/workspace/dlrm}}")
    output_format=${OUTPUT_FORMAT:-$output_format}
    [[ ${ASKED_MODE:-$mode} == "$mode" ]] ||
        misused "These settings are for $mode mode, not $ASKED_MODE. Run sparkfit generate again."
    [[ -f $checkout/preproc/spark_data_utils.py ]] ||
        misused "NVIDIA's job is not in $checkout. Set DLRM_CHECKOUT to the folder" \
            "PyTorch/Recommendation/DLRM of NVIDIA/DeepLearningExamples."
    find_spark
    [[ $spark_version != 3.0.* || $planned_spark == 3.0.* || $mode == CPU ]] ||
        die "These settings are for Spark $planned_spark, and $SPARK_HOME is Spark $spark_version." \
            "For NVIDIA's image, run sparkfit generate --job nvidia --stack nvidia-image."
    [[ $spark_version == 3.* ]] ||
        die "NVIDIA's job needs Spark 3, and $SPARK_HOME is Spark $spark_version." \
            "Install sparkfit with its [nvidia] extra, or point SPARK_HOME at a Spark 3."
    "$python" -c 'import joblib, pandas, pyarrow, tqdm, yaml' 2>>"$log" ||
        die "NVIDIA's conversion lacks a library: $(tail -n 1 -- "$log")." \
            "Install sparkfit with its [nvidia] extra."
    find_days
    claim "$output"
    if ! finished "$output" all; then
        open_workspace
        spark_stages
        [[ $output_format == parquet ]] || convert
        touch -- "$output/$MARK/all"
        rm -rf -- "$work"
    fi
    say "done: $output"
}

find_days() {
    local day
    "$python" "$bundle/days.py" "$input" >"$private/days" || exit 2
    mapfile -d '' days <"$private/days"
    for day in "${days[@]}"; do
        # Spark would read any other layout as rows of nulls, and a cut line as a shorter row.
        { head -c 4096 -- "$day" | head -n 1 && tail -c 4096 -- "$day" | rows | tail -n 1; } |
            awk -F '\t' 'NF == 40 && $1 ~ /[01]$/ { good++ } END { exit good != 2 }' ||
            misused "$day is compressed, cut short, or not 40 tab-separated fields with no header." \
                "For the cause, run sparkfit inspect. The built-in job reads more layouts."
    done
    fingerprint=$({ echo "$frequency_limit $output_format"; stat -L -c '%n %s %y' -- "${days[@]}"; } | sha256sum)
}

rows() { grep -a '[^[:space:]]' "$@"; }
finished() { [[ -e $1/$MARK/$2 ]]; }

# claim FOLDER: it must be new, empty, or ours from this input and limit.
claim() {
    [[ $(cat -- "$1/$MARK/fingerprint" 2>/dev/null) != "$fingerprint" ]] || return 0
    [[ ! -e $1 || ! $(find "$1/" -mindepth 1 -maxdepth 1 ! -name "$MARK" ! -name lost+found) ]] ||
        misused "$1 holds other files, or the result of other input. Move them, or name another folder."
    rm -rf -- "${1:?}/$MARK"
    mkdir -p -- "$1/$MARK"
    echo "$fingerprint" >"$1/$MARK/fingerprint"
}

open_workspace() {
    work=${scratch:-$(dirname -- "$output")}/.sparkfit-nvidia-$(sha256sum <<<"$output" | head -c 16)
    [[ $(cat -- "$work/$MARK/fingerprint" 2>/dev/null) == "$fingerprint" ]] || rm -rf -- "$work"
    claim "$work"
    parquet=$(realpath -m -- "${PARQUET_DIR:-$work/parquet}")
    [[ $output_format != parquet ]] || parquet=$output
    claim "$parquet"
}

# plain PATH NAME: the job reads paths as patterns, and hands them to a shell unquoted.
plain() {
    if [[ $1 =~ ^[A-Za-z0-9_./-]+$ ]]; then
        echo "$1"
    else
        on_one_machine || misused "On a cluster, the path $1 may hold only letters, digits and _./-"
        ln -sfn -- "$1" "$private/$2"
        echo "$private/$2"
    fi
}

spark_stages() {
    local stage last from to began
    start_spark
    own_python
    say "Spark's log is $log"
    from=$(plain "$work" work)
    to=$(plain "$parquet" parquet)
    ln -s -- "$checkout" "$private/checkout"
    # The job opens its files through Hadoop's default file system.
    overrides+=(--conf spark.hadoop.fs.defaultFS=file:/// --conf "spark.yarn.stagingDir=file://$from")
    lay_out_days
    last=$((${#days[@]} - 1))

    for stage in dictionary train test validation; do
        if finished "$parquet" "$stage"; then
            say "$stage: done earlier"
            continue
        fi
        say "$stage: started"
        began=$SECONDS
        local -n planned=${stage}_options
        case $stage in
        dictionary) set -- --mode generate_models --frequency_limit "$frequency_limit" \
            --input_folder "$from/days" --days "0-$last" ;;
        train) set -- --mode transform --input_folder "$from/days" --days "0-$((last - 1))" \
            --output_folder "$to/train" --model_size_file "$to/model_size.json" ;;
        *) halve "${days[last]}" "$stage"
            set -- --mode transform --input_folder "$from/$stage" --days 0-0 \
                --output_folder "$to/$stage" --output_ordering input ;;
        esac
        submit "$stage" "$(ship "$checkout/preproc/spark_data_utils.py")" "$@" \
            --model_folder "$to/models" --write_mode overwrite "${planned[@]}"
        rm -rf -- "${work:?}/$stage"
        [[ $stage == dictionary ]] || (($(parquet_rows "$stage"))) || die "The $stage split has no rows."
        touch -- "$parquet/$MARK/$stage"
        say "$stage: done in $((SECONDS - began)) s" 2>&1 | tee -a -- "$log" >&2
    done
    # The conversion is planned with the RAM that Spark held.
    for group in "${started[@]}"; do stop "$group"; done 2>/dev/null
    started=()
}

# The job wants day_0, day_1 and so on with no gap. A single file gives six sevenths to train.
lay_out_days() {
    local number train
    mkdir -p -- "$work/days"
    if ((${#days[@]} > 1)); then
        for number in "${!days[@]}"; do ln -sfn -- "${days[number]}" "$work/days/day_$number"; done
        return
    fi
    train=$(($(rows -c -- "${days[0]}") * 6 / 7))
    rows -m "$train" -- "${days[0]}" >"$work/days/day_0"
    rows -- "${days[0]}" | tail -n "+$((train + 1))" >"$work/days/day_1"
    days=("$work/days/day_0" "$work/days/day_1")
}

halve() {
    local half=$(($(rows -c -- "$1") / 2))
    ((half)) || misused "The last day needs at least 2 rows, for test and validation."
    mkdir -p -- "$work/$2"
    if [[ $2 == test ]]; then rows -m "$half" -- "$1"; else rows -- "$1" | tail -n "+$((half + 1))"; fi \
        >"$work/$2/day_0"
}

parquet_rows() {
    "$python" -c 'import pathlib, sys, pyarrow.parquet as pq
print(sum(pq.read_metadata(str(f)).num_rows for f in pathlib.Path(sys.argv[1]).glob("*.parquet")))' "$parquet/$1"
}

convert() {
    local split staging=$output/$MARK/split
    if ! finished "$output" conversion; then
        say "conversion: started"
        rm -rf -- "$work/records" "$work/joined" "$staging"
        ln -sfn -- "$parquet" "$work/source"
        cd -- "$work" || exit
        python_step "$checkout/preproc/parquet_to_binary.py" --parallel_jobs "$CONVERSION_JOBS" \
            --src_dir source --intermediate_dir records --dst_dir joined
        rm -r records
        cp -- "$parquet/model_size.json" joined/
        python_step "$checkout/preproc/split_dataset.py" --dataset joined --output "$staging"
        # Its `cat` may fail unnoticed. A label is one byte.
        for split in train test validation; do
            (($(stat -c %s -- "$staging/$split/label.bin") == $(parquet_rows "$split"))) ||
                die "The conversion lost rows of $split. Is the disk full? See $log."
        done
        cp -R -- "$parquet/model_size.json" "$parquet/models" "$staging/"
        touch -- "$output/$MARK/conversion"
    fi
    find "$staging" -mindepth 1 -maxdepth 1 -exec mv -t "$output" {} +
}

python_step() {
    background "$log" env "PYTHONPATH=$private/checkout${PYTHONPATH:+:$PYTHONPATH}" PYTHONDONTWRITEBYTECODE=1 "$python" "$@"
    wait $! || die "The conversion failed: $(tail -n 1 -- "$log"). See $log."
}
