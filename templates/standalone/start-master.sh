#!/usr/bin/env bash
# Runs Spark's master until Ctrl-C. For a plan of one machine, run.sh does this itself.
#
# usage: SPARKFIT_SECRET_FILE=FILE start-master.sh [ADDRESS [PORT [WEB_PORT]]]
exec "$(dirname -- "${BASH_SOURCE[0]}")/launch.sh" sparkfit.platforms.standalone.by_hand master "$@"
