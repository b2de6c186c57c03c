#!/usr/bin/env bash
# Runs a worker until Ctrl-C. For a plan of one machine, run.sh does this itself.
#
# usage: SPARKFIT_SECRET_FILE=FILE SCRATCH=FOLDER start-worker.sh MACHINE spark://HOST:7077 [ADDRESS]
#
# Machine 1 also runs the master and run.sh. SCRATCH is for Spark's spills, best on a local disk.
# What each machine offers is under "workers" in launch.json.
exec "$(dirname -- "${BASH_SOURCE[0]}")/launch.sh" sparkfit.platforms.standalone.by_hand worker "$@"
