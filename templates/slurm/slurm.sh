# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154  # run.sh and spark.sh share the variables
# A standalone cluster inside a Slurm allocation. Sourced by run.sh and slurm-node.sh.

readonly START_SECONDS=600 # for the workers, which all read Spark from one file system
readonly FREE_STARTS=3     # after so many requeues, a start must finish a stage to earn another
binds=()                   # Apptainer's options

# run_in_allocation ARGUMENT...: starts the cluster, and run.sh again as its driver. Never returns.
run_in_allocation() {
    local status=0
    [[ ${SLURMD_NODENAME:-} ]] ||
        misused "This plan is for Slurm. Submit it with: sbatch $(printf %q "$bundle/job.sbatch") ..."
    # One task of an array has the array's own id, under which all of them would be requeued.
    job=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
    job=${job:-$SLURM_JOB_ID}
    trap at_time_limit USR1
    check_allocation
    if [[ ${SPARKFIT_IMAGE:-} ]]; then
        prepare_image "$@"
    else
        find_python "${driver_modules[@]}"
        export PYSPARK_PYTHON=${PYSPARK_PYTHON:-$python}
    fi
    make_private
    trap 'stop_job; stop_all' EXIT
    open_local_disk
    make_secret
    find_address

    touch "$private/master.log" "$private/workers.log"
    background "$private/master.log" contained "$bundle/start-master.sh" "$address" 0 0
    await "$private/master.log" 'I have been elected leader' 1 "$START_SECONDS"
    master=$(grep -o -m 1 'spark://[^ ]*' "$private/master.log")
    start_workers
    say "job $job has its workers on ${nodes[*]}"

    exec 3>&1 4>&2
    background /dev/null drive "$@"
    driver=$!
    wait "$driver" || status=$?
    stop_job
    ((status == 0)) || cat -- "$private/workers.log" >>"${log:-/dev/stderr}"
    ((status == 0)) || [[ $log ]] || say "The job ended with status $status. For the cause, give this file to sparkfit diagnose."
    exit "$status"
}

drive() {
    export MASTER=$master SPARK_LOCAL_IP=$address SPARK_LOCAL_HOSTNAME=$address SPARKFIT_SPILL=$private/spill
    contained "$bundle/run.sh" "$@" >&3 2>&4
}

# check_allocation: options that were given to sbatch may have changed what job.sbatch asks for.
check_allocation() {
    local cores mib gpus=${SLURM_GPUS_ON_NODE:-0} limit faults=()
    cores=$(tr , '\n' <<<"$SLURM_JOB_CPUS_PER_NODE" | sort -n | sed 's/(.*//; q') # as in 72(x2),36
    # It is 0 where the job has all of a node's RAM.
    mib=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * cores + ${SLURM_MEM_PER_GPU:-0} * gpus))}
    ((mib)) || mib=$(sinfo --all --noheader --Node --nodes="$SLURM_JOB_NODELIST" --format=%m | sort -n | sed q)
    limit=$(squeue --noheader --jobs="$job" --format=%l)

    # lacks OPTION GIVEN NEEDED [UNIT]
    lacks() { (($2 >= $3)) || faults+=("$1$2${4:-} where it needs $1$3${4:-}"); }
    lacks --nodes= "$SLURM_JOB_NUM_NODES" "${#machine_numbers[@]}"
    lacks --cpus-per-task= "$cores" "$node_cores"
    lacks --mem= "$mib" "$node_mib" M
    lacks --gres=gpu: "$gpus" "$node_gpus"
    ((${#faults[@]} == 0)) ||
        misused "This job has $(printf '%s, ' "${faults[@]}")so it did no work." \
            "Ask sbatch for that much, or run sparkfit generate for the smaller allocation."
    [[ $limit != [01]:?? ]] ||
        misused "This job has --time=$limit where it needs --time=2:00 or more, as it stops a minute early."
    ((SLURM_JOB_NUM_NODES == ${#machine_numbers[@]})) ||
        say "warning: The plan uses only ${#machine_numbers[@]} of this job's $SLURM_JOB_NUM_NODES nodes." \
            "To use all, run sparkfit generate --nodes $SLURM_JOB_NUM_NODES."
}

# prepare_image ARGUMENT...: the image has its own Python, Java and Spark, and sees what the job names.
prepare_image() {
    local path paths=("$bundle" "$PWD" "$secrets" "${SPARK_CONF_DIR:-}" "${DLRM_CHECKOUT:-}" "${PARQUET_DIR:-}" "${planned_paths[@]}")
    apptainer=$(command -v apptainer || command -v singularity) ||
        die "SPARKFIT_IMAGE is set, and apptainer is not on the PATH. Load its module before sbatch."
    [[ -e $SPARKFIT_IMAGE ]] || misused "SPARKFIT_IMAGE, $SPARKFIT_IMAGE, does not exist. Check the path."
    unset JAVA_HOME SPARK_HOME PYSPARK_PYTHON PYTHONHOME PYTHONPATH
    export PYTHONNOUSERSITE=1 # Apptainer mounts the home folder, with whatever pip put there.
    ((node_gpus == 0)) || binds+=(--nv)
    for path; do # One that is yet to be made needs the folder around it.
        [[ -e $path || $path != /*/* ]] && paths+=("$path") || paths+=("$(dirname -- "$path")")
    done
    for path in "${paths[@]}" "${input:-}" "${shared_folders[@]}"; do share "$path"; done
}

# share PATH: with the container. It may be reached through a link, whose target must be there too.
share() {
    local path
    [[ -e $1 ]] || return 0
    for path in "$(realpath -- "$1")" "$(realpath -s -- "$1")"; do
        path=${path//\"/\"\"}
        path="type=bind,\"source=$path\",\"destination=$path\""
        [[ $path == *'=/"' || ${binds[*]} == *"$path"* ]] || binds+=(--mount "$path")
    done
}

# contained COMMAND...: in the image, if there is one. Each node adds its own two folders.
contained() {
    local binds=("${binds[@]}")
    share "$private"
    share "$local_folder"
    [[ ! ${SPARKFIT_IMAGE:-} ]] || set -- "$apptainer" --quiet exec "${binds[@]}" "$SPARKFIT_IMAGE" "$@"
    "$@"
}

# open_local_disk: makes $private/spill, a link to a folder of this job's on the node's own disk.
open_local_disk() {
    disk_variable=LOCAL_SCRATCH
    [[ ! $planned_spill ]] || disk_variable=SPARKFIT_SCRATCH
    local_disk=${planned_spill:-${LOCAL_SCRATCH:-${SLURM_TMPDIR:-${TMPDIR:-/tmp}}}}
    local_folder=$(mkdir -p -- "$local_disk" && mktemp -d -- "$(realpath -- "$local_disk")/sparkfit-$SLURM_JOB_ID.XXXXXX") ||
        die "$SLURMD_NODENAME cannot write in $local_disk. Set $disk_variable to a node's own disk."
    temporary+=("$local_folder")
    ln -s -- "$local_folder" "$private/spill"
    ln -s -- "$local_folder" "$private/abandoned"
}

# find_address: this node's address on the network that Slurm uses. One node needs only loopback.
find_address() {
    local name
    address=127.0.0.1
    ((${#machine_numbers[@]} > 1)) || return 0
    name=$(sinfo --all --noheader --Node --nodes="$SLURMD_NODENAME" --format=%o | sed q)
    address=$(getent ahostsv4 "$name" | sed 's/ .*//; q') || address=$name
    # Debian gives a host's own name to 127.0.1.1, where no other node would find it.
    [[ $address != 127.0.1.1 ]] || address=$(hostname -I | sed 's/ .*//')
}

# start_workers: one step, whose stdin gives each node its orders and, by ending, stops it. So the
# secret is on no shared disk, and the nodes can tidy up, which srun's SIGKILL would not let them.
start_workers() {
    local folder marks=()
    mapfile -t nodes < <(echo "$SLURMD_NODENAME"; scontrol show hostnames | grep -vxF -- "$SLURMD_NODENAME")
    nodes=("${nodes[@]:0:${#machine_numbers[@]}}")
    # A folder of the same name on a node's own disk would not have this file.
    for folder in "${shared_folders[@]}"; do marks+=("$(mktemp -- "$folder/.sparkfit-shared.XXXXXX")"); done
    temporary+=("${marks[@]}")
    mkfifo -- "$private/orders"
    background "$private/workers.log" srun_nodes
    step=$!
    exec 8>"$private/orders"
    secret=$(<"$SPARKFIT_SECRET_FILE") apptainer=${apptainer:-} input=${input:-}
    declare -p secret master nodes machine_numbers marks input planned_spill spill_mib gpu_mib apptainer binds >&8
    printf '\0' >&8
    await "$private/workers.log" 'Successfully registered with master' "$worker_count" "$START_SECONDS"
    background /dev/stderr relay
    rm -f -- "${marks[@]}"
}

# relay: what the nodes have to say, now and later, goes to the job's output.
relay() { tail -s 0.5 -n +1 -f -- "$private/workers.log" | grep -a --line-buffered '^sparkfit: '; }

srun_nodes() {
    local IFS=,
    # srun reads its options from these, and a job that is submitted from another inherits that one's.
    unset "${!SRUN_@}" "${!SLURM_CPU_BIND@}" "${!SLURM_MEM_@}" SLURM_GPUS_PER_NODE SLURM_LABELIO SLURM_STD{IN,OUT,ERR}MODE
    # From Slurm 22.05 srun does not inherit --cpus-per-task, and would bind a worker to one core.
    srun --nodelist="${nodes[*]}" --nodes=${#nodes[@]} --ntasks=${#nodes[@]} --ntasks-per-node=1 \
        --cpus-per-task="$node_cores" --mem=0 --overlap --export=ALL --mpi=none --input=all --wait=0 \
        --kill-on-bad-exit=0 "$bundle/slurm-node.sh" <"$private/orders"
}

# stop_job: the driver, and then the nodes, which get some time to delete their spills.
stop_job() {
    trap '' INT TERM HUP USR1
    [[ ! ${driver:-} ]] || stop "$driver" 2>/dev/null
    exec 8>&-
    [[ ! ${step:-} ]] || timeout 40 tail -s 0.2 --pid="$step" -f /dev/null || true
}

at_time_limit() {
    stop_job
    [[ ! ${private:-} ]] || stop_all
    if ((${SLURM_RESTART_COUNT:-0} >= FREE_STARTS)) && [[ $log ]]; then
        { [[ ${driver:-} ]] && grep -aq '^sparkfit: .*: done in' "$log"; } ||
            die "The time limit is near, and this start finished no stage." \
                "Submit the job again with a longer --time, and it resumes."
    fi
    [[ $(scontrol show job "$job") == *Requeue=1* ]] ||
        die "The time limit is near, and the job may not be requeued. Submit it again with a longer --time."
    say "The time limit is near, so job $job is requeued."
    scontrol requeue "$job" || die "Slurm did not requeue the job. Submit it again."
    exit 0
}
