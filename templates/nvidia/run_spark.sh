#!/usr/bin/env bash
# sparkfit's drop-in for NVIDIA's script of this name: the Spark stages alone, which write Parquet.
#
# usage: run_spark.sh GPU|CPU [INPUT [OUTPUT [FREQUENCY_LIMIT]]]
set -euo pipefail
here=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)

export ASKED_MODE=${1:?give GPU or CPU} OUTPUT_FORMAT=parquet DLRM_CHECKOUT=${DLRM_CHECKOUT:-$here/..}
exec "$here/sparkfit/run.sh" "${2:-/data/dlrm/criteo}" "${3:-/data/dlrm/output}" "${4:-}"
