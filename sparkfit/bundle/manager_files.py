"""The bundle's files that a cluster manager needs, for Spark that is started without run.sh."""

from pathlib import Path

from sparkfit.bundle.layout import EXECUTOR_POD, GPU_SCRIPT
from sparkfit.model.plan import Plan
from sparkfit.planning.pods import POD_TEMPLATE

_YARN_FILES = "spark.yarn.dist.files"


def with_manager_files(
    conf: dict[str, str], plan: Plan, folder: Path, bundle: Path | None = None
) -> dict[str, str]:
    """`conf` and what start_spark in spark.sh adds to it. The files are copied into `folder`."""

    def copy(name: str) -> Path:
        from sparkfit.bundle.render import render

        target = folder / Path(name).name
        target.touch(0o755)
        target.write_bytes((bundle / name).read_bytes() if bundle else render(plan)[name])
        return target

    if plan.manager == "kubernetes":
        return {POD_TEMPLATE: str(copy(EXECUTOR_POD))} | conf
    if plan.manager == "yarn" and plan.stack.rapids:
        files = (conf.get(_YARN_FILES), copy(GPU_SCRIPT).as_uri())
        return conf | {_YARN_FILES: ",".join(filter(None, files))}
    return conf
