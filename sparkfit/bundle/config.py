"""config.sh: the numbers that NVIDIA's scripts export, and the settings that they stand for."""

from dataclasses import dataclass, replace

from sparkfit.base.units import GIB, ceil_div, human, plural
from sparkfit.jobs.nvidia.published import VARIABLES
from sparkfit.sizing.plan import Plan
from sparkfit.spark import Conf, keys


@dataclass(frozen=True)
class Export:
    """A variable of config.sh. If the user edits it, its value overrides `setting`."""

    name: str
    value: int
    reason: str
    setting: str = ""
    unit: str = ""

    @property
    def form(self) -> str:
        """The setting's value, with {} for the variable's."""
        return "local[{}]" if self.setting == keys.MASTER else f"{{}}{self.unit}"


def variables(plan: Plan) -> list[Export]:
    stage, step, conf = plan.stages[0], plan.last_step, Conf(plan.stages[0].conf)
    cores = conf.count(keys.CORES)

    def standing_for(name: str) -> Export:
        setting, unit = VARIABLES[name]
        if not unit:
            return Export(name, conf.count(setting), stage.reasons[setting], setting)
        size = conf.size(setting)
        exactly = f", rounded up from {human(size)}" if size % GIB else ""
        reason = f"This is in GiB{exactly}. {stage.reasons[setting]}"
        return Export(name, ceil_div(size, GIB), reason, setting, unit)

    driver = standing_for("DRIVER_MEMORY")
    if plan.site.manager.in_driver:
        unread = "No script reads this, because in local mode the driver is the one executor."
        found = [
            Export("TOTAL_CORES", cores, stage.reasons[keys.CORES], keys.MASTER),
            Export("NUM_EXECUTORS", 1, unread),
            Export("NUM_EXECUTOR_CORES", cores, unread),
            Export("EXECUTOR_MEMORY", driver.value, unread),
        ]
    else:
        why = f"The job uses {plural(stage.executors, 'executor')} of {plural(cores, 'core')}."
        found = [
            Export("TOTAL_CORES", stage.executors * cores, why, *VARIABLES["TOTAL_CORES"]),
            replace(standing_for("NUM_EXECUTORS"), value=stage.executors),
            standing_for("NUM_EXECUTOR_CORES"),
            standing_for("EXECUTOR_MEMORY"),
        ]
    ram = sum(node.memory_bytes for node in plan.hardware.machines) // GIB
    why = "All machines have this many GiB of RAM. No script reads it."
    found += [driver, Export("TOTAL_MEMORY", ram, why)]
    return [*found, Export(step.variable, step.processes, step.reason)] if step else found
