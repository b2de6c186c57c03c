#!/usr/bin/env bash
# Runs Spark's master until Ctrl-C. For a plan of one machine, run.sh does this itself.
#
# usage: SPARKFIT_SECRET_FILE=FILE start-master.sh [ADDRESS [PORT [WEB_PORT]]]
# shellcheck disable=SC2034  # spark.sh reads the variables
set -euo pipefail
bundle=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)
sparkfit_python=python3
# shellcheck source=/dev/null
source "$bundle/spark.sh"

find_spark
daemon master.Master "${1:-$(hostname -f)}" --port "${2:-7077}" --webui-port "${3:-8080}"
