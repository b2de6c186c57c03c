#!/usr/bin/env bash
# sparkfit's drop-in for NVIDIA's script of this name, with its arguments and variables.
# It deletes nothing that it did not make, stops at the first failure, and resumes.
#
# usage: prepare_dataset.sh FREQUENCY_LIMIT GPU|CPU [Spark]
set -euo pipefail
here=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)

if [[ ${3:-Spark} != Spark ]]; then
    echo "sparkfit: error: These settings are for Spark. For $3, use NVIDIA's own script." >&2
    exit 2
fi
export ASKED_MODE=${2:-} OUTPUT_FORMAT=binary DLRM_CHECKOUT=${DLRM_CHECKOUT:-$here/..}
export PARQUET_DIR=${output_path:-/data/dlrm/output} SPARKFIT_SCRATCH=${conversion_intermediate_dir:-${SPARKFIT_SCRATCH:-}}
exec "$here/sparkfit/run.sh" "${download_dir:-/data/dlrm/criteo}" \
    "${final_output_dir:-/data/dlrm/binary_dataset}" "${1:-}"
