"""Local mode."""

from dataclasses import replace

from sparkfit.base.errors import UsageError
from sparkfit.platforms.platform import ClusterOptions, Platform, Target, described
from sparkfit.spark.managers import LOCAL, local_threads


class Local(Platform):
    name, manager = "local", LOCAL

    def machines(self, options: ClusterOptions, timeout: float) -> Target:
        cores = local_threads(options.master or "") or options.cores
        hardware = described(replace(options, cores=cores))
        if len(hardware.machines) > 1:
            raise UsageError("Local mode runs on one machine. Drop --nodes, or name a --manager.")
        return Target(hardware)
