"""python -m benchmarks FOLDER [PART...]"""

import argparse
import os
from pathlib import Path

from benchmarks import model, replay
from benchmarks.bench import Bench
from benchmarks.choosing import choosing
from benchmarks.configs import configs
from benchmarks.loading import loading
from benchmarks.own_logs import own_logs
from benchmarks.speed import nvidia, runners, speed
from benchmarks.stores import stores
from benchmarks.tpch import large_log, tpch

PARTS = (
    runners,
    speed,
    own_logs,
    nvidia,
    loading,
    stores,
    model.footprints,
    model.dictionaries,
    model.calibration,
    tpch,
    large_log,
    replay.held_out,
    replay.fitted,
    replay.public_logs,
    choosing,
    configs,
)
by_name = {part.__name__: part for part in PARTS}

parser = argparse.ArgumentParser(description="Prints Markdown. Started again, it resumes.")
parser.add_argument("folder", type=Path, help="for data and results; it needs 50 GB")
parser.add_argument("parts", nargs="*", help=f"of {', '.join(by_name)}; by default, all")
parser.add_argument("--nvidia-python", help="a Python with sparkfit's [nvidia] extra")
parser.add_argument("--dlrm-checkout", default=os.environ.get("SPARKFIT_DLRM_CHECKOUT"))
args = parser.parse_args()
if unknown := set(args.parts) - by_name.keys():
    parser.error(f"there is no part {unknown.pop()!r}")
bench = Bench(args.folder.resolve(), args.nvidia_python, args.dlrm_checkout)
for name in args.parts or by_name:
    by_name[name](bench)
