#!/usr/bin/env bash
# One node's part of a Slurm job: it checks the node, and runs its worker until stdin ends.
# start_workers in slurm.sh starts it, and sends the variables.
# shellcheck disable=SC2034,SC2154
set -euo pipefail
bundle=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=/dev/null
for file in spark.sh slurm.sh; do source "$bundle/$file"; done
IFS= read -r -d '' orders
eval "$orders"
node=$SLURMD_NODENAME

fix="Input, scratch and output must be on a file system that all nodes share."
[[ ! $input || -e $input ]] || is_url "$input" || die "$node cannot see $input. $fix"
for mark in "${marks[@]}"; do
    [[ -e $mark ]] || die "$node does not see what ${nodes[0]} wrote in ${mark%/*}. $fix"
done
if ((gpu_mib)); then
    largest=$(nvidia-smi --query-gpu=memory.total --format=csv,noheader | sed -n 's/ MiB$//p' | sort -n | tail -n 1) || true
    if [[ ${CUDA_VISIBLE_DEVICES:-} == MIG-* ]]; then # An instance has at most the memory in its name.
        largest=$(nvidia-smi -L | grep -F "${CUDA_VISIBLE_DEVICES%%,*}" | sed -nE 's/.*g\.([0-9]+)gb.*/\1/p') || true
        largest=${largest:+$((largest * 1024))}
    fi
    ((${largest:-gpu_mib} * 100 >= gpu_mib * 95)) || # Drivers differ in what they report.
        die "The GPUs of $node have $largest MiB, and the plan is for $gpu_mib MiB." \
            "Ask sbatch for the planned model, or run sparkfit generate for this one."
fi

make_private
open_local_disk
read -r kind free_mib < <(df --block-size=1M --output=fstype,avail -- "$local_disk" | tail -n 1)
elsewhere="Set $disk_variable to a node's own, larger disk."
if ((spill_mib > free_mib)); then
    say "warning: Spark may spill $spill_mib MiB on $node, where $local_disk has $free_mib MiB free. $elsewhere"
elif [[ $kind == tmpfs ]] && ((spill_mib > 256)); then
    say "warning: Spark may spill $spill_mib MiB on $node, where $local_disk is RAM that counts against --mem. $elsewhere"
fi
export SPARKFIT_SECRET_FILE=$private/secret SCRATCH=$private/spill
printf %s "$secret" >"$SPARKFIT_SECRET_FILE"
find_address
for at in "${!nodes[@]}"; do [[ ${nodes[at]} != "$node" ]] || machine=${machine_numbers[at]}; done

work() {
    contained "$bundle/start-worker.sh" "$machine" "$master" "$address" ||
        say "error: The worker on $node ended with status $?."
}
background /dev/stderr work
read -r || true
worker_logs
