"""The bundle's files that a cluster manager needs, for Spark that is started without run.sh."""

from pathlib import Path

from sparkfit.bundle.layout import EXECUTOR_POD, GPU_SCRIPT
from sparkfit.bundle.render import render
from sparkfit.platforms.kubernetes.pods import POD_TEMPLATE
from sparkfit.sizing.plan import Plan
from sparkfit.spark.managers import KUBERNETES, YARN

_YARN_FILES = "spark.yarn.dist.files"


def with_manager_files(
    conf: dict[str, str], plan: Plan, folder: Path, bundle: Path | None = None
) -> dict[str, str]:
    """Copy those files into `folder` and name them in `conf`, as start_spark in spark.sh does."""

    def copy(name: str) -> Path:
        target = folder / Path(name).name
        target.touch(0o755)
        target.write_bytes((bundle / name).read_bytes() if bundle else render(plan)[name])
        return target

    if plan.site.manager is KUBERNETES:
        return {POD_TEMPLATE: str(copy(EXECUTOR_POD))} | conf
    if plan.site.manager is YARN and plan.stack.rapids:
        files = (conf.get(_YARN_FILES), copy(GPU_SCRIPT).as_uri())
        return conf | {_YARN_FILES: ",".join(filter(None, files))}
    return conf
