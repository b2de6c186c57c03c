#!/usr/bin/env bash
# Tells Spark which GPUs there are. The plugin takes an address for a CUDA ordinal, so under
# CUDA_VISIBLE_DEVICES=2,3 they are 0 and 1. PLANNED_GPUS, if set, lists the ones to offer.
set -euo pipefail

count=$(nvidia-smi --query-gpu=index --format=csv,noheader | grep -c '^ *[0-9]') || count=0
if [[ ${CUDA_VISIBLE_DEVICES+set} ]]; then
    IFS=, read -ra devices <<<"${CUDA_VISIBLE_DEVICES// /}"
    visible=0 instances=0
    for device in "${devices[@]}"; do # CUDA stops at the first that is not a device
        [[ $device == GPU-* || $device == MIG-* || ($device =~ ^[0-9]+$ && $((10#$device)) -lt $count) ]] || break
        visible=$((visible + 1))
        [[ $device != MIG-* ]] || instances=$((instances + 1))
    done
    count=$visible
else # CUDA shows a GPU's MIG instances in its place.
    listed=$(nvidia-smi -L) || true
    instances=$(grep -c 'UUID: MIG-' <<<"$listed") || true
    divided=$(grep -A 1 '^GPU' <<<"$listed" | grep -c 'UUID: MIG-') || true
    count=$((count - divided + instances))
fi
if ((instances)); then # Before driver 570 it shows one of them, and no GPU beside it.
    driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader) || true
    [[ $driver =~ ^([0-9]+)\. && ${BASH_REMATCH[1]} -ge 570 ]] || count=1
fi

addresses=
for ((ordinal = 0; ordinal < count; ordinal++)); do
    [[ " ${PLANNED_GPUS-$ordinal} " != *" $ordinal "* ]] || addresses+="${addresses:+,}\"$ordinal\""
done
[[ $addresses ]] || { echo "sparkfit: error: nvidia-smi lists no GPU to offer. Is it on the PATH?" >&2; exit 1; }
printf '{"name":"gpu","addresses":[%s]}\n' "$addresses"
