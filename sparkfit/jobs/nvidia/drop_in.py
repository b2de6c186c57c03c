"""The bundle's preproc/, which is copied over the folder of that name in NVIDIA's checkout."""

import os
from pathlib import Path

from sparkfit.sizing.job import Files, Template, Tree

FOLDER, GPU_SCRIPT = "preproc", "get_gpu_resources.sh"
LAUNCHER = f"{FOLDER}/sparkfit"
CONFIG = f"{FOLDER}/DGX-2_config.sh"


def with_drop_in(files: Files, template: Template) -> Tree:
    """The drop-in is copied on its own, so it has the files, and the bundle has links to them."""
    places = {name: f"{LAUNCHER}/{name}" for name in files} | {"config.sh": CONFIG}
    arranged: Tree = {place: files[name] for name, place in places.items()}
    for name, place in places.items():
        arranged[name] = Path(os.path.relpath(place, Path(name).parent))
    arranged[f"{LAUNCHER}/config.sh"] = Path("..", Path(CONFIG).name)
    # Whatever DGX_VERSION says, the numbers are those planned for this machine.
    arranged[f"{FOLDER}/DGX-A100_config.sh"] = Path(Path(CONFIG).name)
    for name in ("prepare_dataset.sh", "run_spark.sh"):
        arranged[f"{FOLDER}/{name}"] = template(f"nvidia/{name}")
    for mode, kind in (("CPU", "cpu"), ("GPU", "gpu_DGX-2")):
        arranged[f"{FOLDER}/run_spark_{kind}.sh"] = template("nvidia/mode.sh.j2", mode=mode)
    arranged[f"{FOLDER}/run_spark_gpu_DGX-A100.sh"] = Path("run_spark_gpu_DGX-2.sh")
    if GPU_SCRIPT in files:
        arranged[f"{FOLDER}/gpu/{GPU_SCRIPT}"] = Path("../sparkfit", GPU_SCRIPT)
    worker = template("standalone/worker.conf.j2", script=f"/opt/spark/conf/{GPU_SCRIPT}")
    return arranged | {f"{FOLDER}/gpu/spark-defaults.conf": worker}
