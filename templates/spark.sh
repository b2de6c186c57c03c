# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154  # the scripts share their variables
# Finding, starting, watching and stopping Spark. Sourced by the other scripts.

readonly POD_TEMPLATE=spark.kubernetes.executor.podTemplateFile
readonly WAITING='Initial job has not accepted|\(state: ACCEPTED\)' # for executors, in Spark's log
readonly DIED='is now EXITED \(Command exited with code [1-9]' WORKED='TaskSetManager: Finished task'
readonly WATCHED="$WAITING|$DIED|$WORKED"
overrides=() # spark-submit's options
started=()   # process groups, the latest first
temporary=() # files and folders
job_settings=() # lines of a properties file, which go beneath the bundle's own
driver_modules=() shared_folders=() # what the job needs of Python, and where its tasks write

say() { printf 'sparkfit: %s\n' "$*" >&2; }
die() { say "error: $*"; exit 1; }
misused() { say "error: $*"; exit 2; }

# override SETTING VALUE PLANNED UNIT: a number in config.sh counts only once it has been edited.
override() { [[ $2 == "$3" ]] || overrides+=(--conf "$1=$2$4"); }

is_url() { [[ $1 =~ ^[A-Za-z][A-Za-z0-9+.-]*:/ ]]; }
# Prints the path that a file: URL names, and anything else as it is.
as_path() {
    [[ $1 =~ ^file:(//[^/]*)?(/.*)$ ]] || { printf %s "$1"; return; }
    local path=${BASH_REMATCH[2]//\\/\\\\}
    printf %b "${path//%/\\x}"
}
on_one_machine() { [[ $master == local* || $master == spark://127.* || $master == spark://localhost:* ]]; }

# Many sites set SCRATCH for everybody, so it counts only where the plan names no folder.
read_scratch() {
    scratch=$(as_path "${SPARKFIT_SCRATCH:-${scratch:-${SCRATCH:-}}}")
    ! is_url "$scratch" || misused "The scratch cannot be a URL. Name a folder."
    if [[ $scratch == *,* && ! -d ${scratch%,*},$(cut -d / -f 1 <<<"${scratch##*,}") ]]; then
        say "warning: The scratch is one folder, not a list, so $scratch has a comma in its name."
        [[ $scratch != *,/* ]] || misused "Name one folder. To use several disks, join them in a RAID 0."
    fi
    [[ ! $scratch ]] || scratch=$(realpath -m -- "$scratch")
}

# need_folder FOLDER PURPOSE
need_folder() {
    [[ ! -f $1 ]] || misused "$1 is a file, and the job needs a folder there. Name another."
    { mkdir -p -- "$1" && [[ -w $1 ]]; } 2>/dev/null ||
        misused "User $EUID cannot write in $1, which the job needs for $2." \
            "If the output is a mounted folder, name a folder inside it. Otherwise run as a user who" \
            "may write there (docker run --user, or docker-build.sh --build-arg RUN_AS=UID:GID)."
}

read_arguments() {
    input=$(as_path "${1:-$input}") output=$(as_path "${2:-$output}") master=${MASTER:-$master}
    [[ $input && $output && $input != -* && $# -le 3 ]] ||
        misused "usage: run.sh INPUT OUTPUT [FREQUENCY_LIMIT]"
    [[ ${3:-$frequency_limit} == "$frequency_limit" ]] ||
        misused "These settings are sized for frequency limit $frequency_limit, not $3." \
            "Run sparkfit generate --frequency-limit $3."
    is_url "$input" || [[ -e $input ]] || misused "The input $input does not exist. Check the path."
    is_url "$input" || input=$(realpath -s -- "$input")
    read_scratch
    if is_url "$output"; then
        [[ $scratch ]] || misused "The output is a URL. Set SCRATCH to a shared folder."
        log=$scratch/$(basename -- "$output").sparkfit.log
    else
        output=$(realpath -m -- "$output")
        log=$output.sparkfit.log
    fi
    need_folder "$(dirname -- "$log")" "its log"
    [[ ! $scratch ]] || need_folder "$scratch" "its scratch"
    shared_folders=("$(dirname -- "$log")" ${scratch:+"$scratch"})
}

open_log() {
    exec 9>>"$log"
    [[ ! $secrets ]] || chmod 600 -- "$log" # An exception may quote one.
    flock -w 2 9 || die "Another run is writing $output. Wait for it, or stop it."
    [[ ! -s $log ]] || cp -p -- "$log" "$log.1"
    : >"$log"
}

# find_python MODULE...: a Python for the driver that has the modules, and the Spark to go with it.
# PYSPARK_PYTHON is the executors', which need fewer.
find_python() {
    local test='import importlib.util as u, sys; sys.exit(" ".join(m for m in sys.argv[1:] if not u.find_spec(m)) or 0)'
    local -x PYTHONSAFEPATH=1 # or these would import from the current folder
    local candidates=(python3 "$sparkfit_python") missing core
    [[ ! ${PYSPARK_PYTHON:-} ]] || candidates=("$PYSPARK_PYTHON" "${candidates[@]}")
    [[ ${SPARK_HOME:-} ]] || set -- pyspark "$@"
    for python in "${candidates[@]}" ''; do
        [[ $python ]] || die "No Python here has all of: $*. $missing." \
            "Install them, or put a Python that has them first on the PATH."
        command -v -- "$python" >/dev/null || { missing=${missing:-"There is no $python"}; continue; }
        missing=$("$python" -c "$test" "$@" 2>&1) && break
        missing="$python lacks $missing"
    done
    python=$("$python" -c 'import sys; print(sys.executable)')
    SPARK_HOME=${SPARK_HOME:-$("$python" -c 'import importlib.util as u; print(u.find_spec("pyspark").submodule_search_locations[0])')}
    core=("$SPARK_HOME"/jars/spark-core_*.jar)
    [[ ${core[0]} =~ spark-core_[0-9.]+-([0-9]+\.[0-9]+\.[0-9]+)[^/]*$ ]] ||
        die "$SPARK_HOME is not a Spark installation. Correct SPARK_HOME, or unset it."
    spark_version=${BASH_REMATCH[1]}
    command -v -- "${JAVA_HOME:+$JAVA_HOME/bin/}java" >/dev/null ||
        die "Spark needs Java. Install it (apt-get install openjdk-17-jre-headless), or set JAVA_HOME."
    local jars=("$SPARK_HOME"/jars/*.jar) files
    files=$(ulimit -Hn) # as in _check_open_files() of sparkfit/cluster/runtime.py
    [[ $files == unlimited ]] || ((files >= ${#jars[@]} + 100)) ||
        die "A process may open only $files files here, and Spark needs $((${#jars[@]} + 100)) to start." \
            "Raise \`ulimit -n\` to 65536."
    # NVML, and so the plan, numbers GPUs by their bus.
    export SPARK_HOME PYSPARK_DRIVER_PYTHON=$python CUDA_DEVICE_ORDER=PCI_BUS_ID
}

# make_private: from here on, what is started or listed in `temporary` goes when this script ends.
make_private() {
    trap stop_all EXIT
    trap 'exit 130' INT
    trap 'exit 143' TERM HUP
    # Only we can read it, and its name has nothing that Spark would take for a list or a pattern.
    private=$(mktemp -d /tmp/sparkfit.XXXXXX)
    temporary+=("$private")
    background /dev/null sweep
    sweeper=$! started=()
    disown
}

# find_spark MODULE...: all that a script needs before it starts a JVM.
find_spark() {
    find_python "$@"
    make_private
    JAVA_TOOL_OPTIONS=$(bash "$bundle/name-user.sh" "$private") ||
        die "Spark needs a name for user $EUID. Give that user an entry in /etc/passwd."
    [[ ! $JAVA_TOOL_OPTIONS ]] || export JAVA_TOOL_OPTIONS
}

# ship FILE: the path of a copy to give to Spark, which follows links and then splits at commas.
ship() { cp -- "$1" "$private/" && echo "$private/${1##*/}"; }

# unpack_in FOLDER: each JVM unpacks 1.5 GB of the plugin, which /tmp may not hold.
unpack_in() {
    ln -s -- "$1" "$private/unpacked"
    export JAVA_TOOL_OPTIONS="$JAVA_TOOL_OPTIONS -Djava.io.tmpdir=$private/unpacked"
}

# After a kill -9, which runs no trap, the secret must not stay behind, nor a folder that no later
# run would find, which the link `abandoned` names.
sweep() {
    trap '' TERM
    tail -s 0.2 --pid=$$ -f /dev/null
    [[ ! -L $private/abandoned ]] || rm -rf -- "$(readlink -- "$private/abandoned")"
    rm -rf -- "$private"
}

# background LOG COMMAND...: in a process group of its own, which ends when this script does.
background() {
    local to=$1
    shift
    set -m
    (
        group=$BASHPID
        { tail -s 0.5 --pid=$$ -f /dev/null; kill -- "-$group"; } &
        "$@"
    ) </dev/null >>"$to" 2>&1 8>&- 9>&- &
    set +m
    started=("$!" "${started[@]}")
}

stop() {
    kill -- "-$1" 2>/dev/null || return 0
    for _ in {1..100}; do
        pgrep -g "$1" -r D,R,S,T >/dev/null || return 0
        sleep 0.1
    done
    kill -KILL -- "-$1" 2>/dev/null || true
}

stop_all() {
    trap '' INT TERM HUP
    for group in "${started[@]}"; do stop "$group"; done 2>/dev/null
    rm -rf -- "${temporary[@]}"
    kill -KILL -- "-$sweeper" 2>/dev/null || true
}

# cluster_secret: prints the settings for the secret in SPARKFIT_SECRET_FILE, if that is set.
# authentication() in sparkfit/cluster/settings.py reads the secret by the same rule.
cluster_secret() {
    local LC_ALL=C mark='[^[:space:][:cntrl:]]'
    local line="^[[:space:]]*($mark([^[:cntrl:]]*$mark)?)[[:space:]]*$"
    [[ ${SPARKFIT_SECRET_FILE:-} ]] || return 0
    [[ -r $SPARKFIT_SECRET_FILE ]] || die "Cannot read SPARKFIT_SECRET_FILE, $SPARKFIT_SECRET_FILE."
    # Bash would drop a NUL, so it becomes another byte that the pattern refuses.
    [[ $(tr '\0' '\1' <"$SPARKFIT_SECRET_FILE") =~ $line && ${BASH_REMATCH[1]} != *$'\xEF\xBB\xBF'* ]] ||
        die "$SPARKFIT_SECRET_FILE must hold the cluster's secret as one line of UTF-8," \
            "with no byte order mark. Make one with: openssl rand -hex 32"
    printf 'spark.authenticate true\nspark.authenticate.secret=%s\n' "${BASH_REMATCH[1]//\\/\\\\}"
}

# make_secret: for a cluster that lasts only as long as this script.
make_secret() {
    export SPARKFIT_SECRET_FILE=$private/secret
    od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$SPARKFIT_SECRET_FILE"
}

# daemon CLASS HOST ARGUMENT...: a master or a worker, until it or this script ends.
daemon() {
    local class=$1 host=$2 conf=$private/daemon.conf
    shift 2
    [[ ${SPARKFIT_SECRET_FILE:-} ]] ||
        misused "Anybody who can reach this cluster could run code on it. Make a secret with" \
            "(umask 077; openssl rand -hex 32 >FILE), copy it to each host, and set SPARKFIT_SECRET_FILE=FILE."
    # Its pages have no login, and listen on SPARK_LOCAL_IP, whatever its host is.
    export SPARK_LOCAL_IP=127.0.0.1 SPARK_LOCAL_HOSTNAME=$host
    export SPARK_DAEMON_MEMORY=256m SPARK_CONF_DIR=$private
    {
        # A worker's serve its executors' logs and environments to every user of the machine.
        # Spark cannot turn them off, so no request is allowed to fit.
        [[ $class != worker.* ]] || echo spark.ui.requestHeaderSize 1
        cat -- "$bundle/worker.conf"
        printf '\n\n' # which keeps a backslash at the end of that file from continuing
        cluster_secret
    } >"$conf"
    cd -- "$bundle" || exit
    background /dev/stderr "$SPARK_HOME/bin/spark-class" "org.apache.spark.deploy.$class" \
        --host "$host" --properties-file "$conf" "$@"
    wait $!
}

# await LOG SIGN [TIMES [SECONDS]]: the process that was started last must write SIGN.
await() {
    local deadline=$((SECONDS + ${4:-120}))
    while ((SECONDS < deadline)) && ! grep -aq '^sparkfit: error' "$1"; do
        (($(grep -ac "$2" "$1") < ${3:-1})) || return 0
        kill -0 "${started[0]}" 2>/dev/null || break
        sleep 0.2
    done
    if [[ $log ]]; then cat -- "$1" >>"$log"; else cat -- "$1" >&2; fi
    ! grep -a -m 1 '^sparkfit: error' "$1" >&2 || exit 1
    die "Spark did not start: $(grep -a -m 1 -E 'Exception|[Ee]rror' "$1" || tail -n 1 "$1").${log:+ See $log.}"
}

# start_spark [NAME]: the name tells this job's spills from others'. By default it is the output.
start_spark() {
    [[ ! $plugin_sparks || " $plugin_sparks " == *" $spark_version "* ]] ||
        die "The planned RAPIDS plugin does not start on Spark $spark_version." \
            "Run pip install pyspark==$planned_spark, or use the Dockerfile."
    local spill
    spill=${SPARKFIT_SPILL:-${scratch:-$(dirname -- "$output")}}/.sparkfit-spill-$(sha256sum <<<"${1:-$output}" | head -c 16)
    rm -rf -- "$spill" # a killed run's
    mkdir -m 700 -- "$spill"
    temporary+=("$spill")
    ln -s -- "$spill" "$private/spill"
    export SPARK_LOCAL_DIRS=${SPARKFIT_LOCAL_DIRS:-$private/spill}
    [[ $mode == CPU ]] || unpack_in "$spill"

    case $manager in
    standalone) [[ $master ]] || start_cluster ;;
    yarn) [[ $mode == CPU ]] || job_settings+=("spark.yarn.dist.files=file://$(ship "$bundle/get_gpu_resources.sh")") ;;
    kubernetes)
        [[ $master ]] || misused "Set MASTER=k8s://URL, or apply kubernetes/driver.yaml."
        grep -q "^$POD_TEMPLATE" "$bundle/spark-defaults.conf" ||
            overrides+=(--conf "$POD_TEMPLATE=$(ship "$bundle/kubernetes/executor-pod.yaml")")
        if [[ ${POD_IP:-} ]]; then
            export SPARK_LOCAL_IP=$POD_IP
            overrides+=(--conf "spark.driver.host=$POD_IP" --conf "spark.kubernetes.driver.pod.name=$POD_NAME"
                --conf "spark.kubernetes.namespace=$POD_NAMESPACE")
        fi
        ;;
    esac
    if on_one_machine; then
        export SPARK_LOCAL_IP=127.0.0.1 SPARK_LOCAL_HOSTNAME=127.0.0.1 PYSPARK_PYTHON=${PYSPARK_PYTHON:-$python}
    fi
}

# own_python: keeps the job on the Python that has its libraries, where the site names another.
own_python() {
    job_settings+=("spark.pyspark.driver.python=${python//\\/\\\\}")
    ! on_one_machine || job_settings+=("spark.pyspark.python=${PYSPARK_PYTHON//\\/\\\\}")
}

start_cluster() {
    ((machines == 1)) ||
        misused "This plan is for $machines machines. Run start-master.sh here and start-worker.sh" \
            "on each, then set MASTER=spark://HOST:7077."
    local -x PYSPARK_PYTHON=$python SCRATCH=$private/spill
    make_secret
    touch "$private/master.log" "$private/worker.log"
    background "$private/master.log" "$bundle/start-master.sh" 127.0.0.1 0 0
    await "$private/master.log" 'I have been elected leader'
    master=$(grep -o -m 1 'spark://127[0-9.:]*' "$private/master.log")
    background "$private/worker.log" "$bundle/start-worker.sh" 1 "$master" 127.0.0.1
    await "$private/worker.log" 'Successfully registered with master'
}

# submit_command STAGE: sets the array `command` to spark-submit with that stage's settings.
submit_command() {
    local stage=$1 conf=$private/$1.conf files=("$private/launcher" "$bundle/spark-defaults.conf")
    [[ ! -f $bundle/stages/$stage.conf ]] || files+=("$bundle/stages/$stage.conf")
    printf '%s\n' "${job_settings[@]}" >"$private/launcher"
    cluster_secret >"$private/cluster"
    "$python" -I "$bundle/layers.py" "${fallbacks[@]/#/--fallback=}" --secrets="$secrets" \
        "${secret_keys[@]/#/--secret=}" "$conf" "${files[@]}" "$private/cluster" || exit
    # An image has the plugin among Spark's own jars, and Spark refuses a second copy.
    if compgen -G "$SPARK_HOME/jars/rapids-4-spark*.jar" >/dev/null; then
        sed -i -E '/^spark\.jars(\.packages)?[ =:]/ { s/,[^,]*rapids-4-spark[^,]*//; /^[^,]*rapids-4-spark[^,]*$/d; }' "$conf"
    elif [[ $plugin_jars ]] && ! grep -qE '^\s*spark\.(jars.*rapids-4-spark|driver\.extraClassPath)' "$conf"; then
        die "These settings need $plugin_jars, which Spark will not fetch by itself." \
            "\`sparkfit dry-run\` says how to get it, and the Dockerfile's image has it."
    fi
    command=("$SPARK_HOME/bin/spark-submit" --master "$master" --deploy-mode client
        --properties-file "$conf" "${overrides[@]}")
    # The site's spark-env.sh may overwrite SPARK_LOCAL_DIRS, but Spark looks at this first.
    [[ -v SPARKFIT_LOCAL_DIRS ]] || command=(env "SPARK_EXECUTOR_DIRS=$private/spill" "${command[@]}")
}

# submit STAGE ARGUMENT...: one application. Its failure ends this script.
submit() {
    local stage=$1 command from status=0
    shift
    submit_command "$stage"
    from=$(stat -c %s -- "$log")
    background "$log" "${command[@]}" --name "sparkfit-$stage" "$@"
    follow "$from" '^sparkfit: ' || status=$?
    ((status)) || return 0
    worker_logs >>"$log"
    ((status != 2)) || ! grep -aq '^sparkfit: error' "$log" || exit 2 # the job has given its reason
    say "error: The $stage stage failed. For the cause, run: sparkfit diagnose $(printf %q "$log")"
    exit $((status == 2 ? 2 : 1))
}

# follow OFFSET [PATTERN]: wait for the driver that was started last, and return its status.
follow() {
    local status=0
    watch "${started[0]}" "$@" 9>&- &
    wait "${started[0]}" 2>/dev/null || status=$?
    wait $! || status=1
    stop "${started[0]}"
    started=("${started[@]:1}")
    return "$status"
}

# The worker's folder goes with the worker, and an executor's own log often has the cause.
worker_logs() {
    tail -v -n 200 "$private"/spill/*/work/*/*/stderr "$private/worker.log" 2>/dev/null || true
}

# watch DRIVER OFFSET [PATTERN]: pass the job's own messages on, which match the pattern, and give
# up where Spark waits for ever.
watch() {
    local line since='' deaths=0 patience=$EXECUTOR_WAIT_SECONDS
    while IFS= read -r line; do
        if [[ $line == sparkfit:* ]]; then
            printf '%s\n' "$line" >&2
        elif [[ $line =~ $WORKED ]]; then
            deaths=0 since=''
        elif [[ $line =~ $DIED ]]; then
            # A master replaces executors for as long as any one of them is alive, however briefly.
            ((++deaths >= 10 + 2 * NUM_EXECUTORS)) || continue
            say "error: $deaths executors died, and no task finished. Their logs have the cause."
            kill -- "-$1"
            return 1
        elif ((patience && SECONDS - ${since:=$SECONDS} + 15 >= patience)); then # Spark first says so after 15 s
            say "error: No executor arrived in $patience s. \`sparkfit dry-run\` names what is lacking."
            kill -- "-$1"
            return 1
        fi
    done < <(tail -s 0.2 -c "+$(($2 + 1))" --pid="$1" -f -- "$log" |
        grep -a --line-buffered -E "${3:+$3|}$WATCHED")
}
