"""NVIDIA's pipeline, set as in its CPU script: nvidia_job.py DAYS OUTPUT SCRATCH LIMIT CHECKOUT.

Run it with a Python that has the [nvidia] extra. Nothing here is planned by sparkfit.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path


def main(days, output, scratch, limit, checkout):
    cores = len(os.sched_getaffinity(0))
    tools = Path(sys.executable).parent
    env = os.environ | {"PATH": f"{tools}:{os.environ['PATH']}", "PYTHONPATH": checkout}
    parquet = f"{scratch}/parquet"

    def call(*command):
        subprocess.run(command, env=env, cwd=f"{checkout}/preproc", check=True)

    def submit(partitions, arguments):
        conf = {
            "driver.memory": "16g",
            "driver.maxResultSize": "2g",
            "local.dir": f"{scratch}/spill",
            "locality.wait": "0s",
            "network.timeout": "1800s",
            "sql.files.maxPartitionBytes": "1g",
            "sql.shuffle.partitions": partitions,
        }
        call(
            *("spark-submit", "--master", f"local[{cores}]"),
            *(word for key, value in conf.items() for word in ("--conf", f"spark.{key}={value}")),
            *("spark_data_utils.py", "--low_mem", "--model_folder", f"{parquet}/models"),
            *f"--write_mode overwrite {arguments}".split(),
        )

    everything = f"--input_folder {days} --days"
    submit(600, f"--mode generate_models {everything} 0-23 --frequency_limit {limit}")
    submit(
        600,
        f"--mode transform {everything} 0-22 --output_folder {parquet}/train"
        f" --model_size_file {parquet}/model_size.json",
    )
    lines = Path(days, "day_23").read_bytes().splitlines(keepends=True)
    half = len(lines) // 2
    for split, part in (("test", lines[:half]), ("validation", lines[half:])):
        Path(scratch, split).mkdir()
        Path(scratch, split, "day_23").write_bytes(b"".join(part))
        submit(
            30,
            f"--mode transform --input_folder {scratch}/{split} --days 23-23"
            f" --output_folder {parquet}/{split} --output_ordering input",
        )
    joined = f"{scratch}/joined"
    call(
        *("python", "parquet_to_binary.py", f"--parallel_jobs={cores}", f"--src_dir={parquet}"),
        *(f"--intermediate_dir={scratch}/records", f"--dst_dir={joined}"),
    )
    shutil.copy(f"{parquet}/model_size.json", joined)
    call("python", "split_dataset.py", "--dataset", joined, "--output", output)


if __name__ == "__main__":
    main(*sys.argv[1:])
