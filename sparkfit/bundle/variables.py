"""config.sh: the numbers that NVIDIA's scripts export, and the settings that they stand for."""

from dataclasses import dataclass

from sparkfit.model.plan import Plan
from sparkfit.spark import conf as key
from sparkfit.spark.conf import Conf
from sparkfit.units import GIB, ceil_div, human


@dataclass(frozen=True)
class Variable:
    """Once its value is edited, it overrides `setting` with that value and `unit`."""

    name: str
    value: int
    reason: str
    setting: str = ""
    unit: str = ""


def variables(plan: Plan) -> list[Variable]:
    stage = plan.stages[0]
    conf, local = Conf(stage.conf), plan.manager == "local"

    def count(name: str, setting: str, value: int) -> Variable:
        return Variable(name, value, stage.reasons[setting], setting)

    def heap(name: str, setting: str) -> Variable:
        size = conf.size(setting)
        exactly = f", {human(size)} rounded up" if size % GIB else ""
        reason = f"GiB{exactly}: {stage.reasons[setting]}"
        return Variable(name, ceil_div(size, GIB), reason, setting, "g")

    cores, driver = conf.count(key.CORES), heap("DRIVER_MEMORY", key.DRIVER_HEAP)
    ram = sum(node.memory_bytes for node in plan.hardware.machines) // GIB
    total = Variable("TOTAL_MEMORY", ram, "GiB that the plan was made for; nothing reads it")
    if local:
        unread = "in local mode the driver is the one executor; nothing reads it"
        return [
            Variable("TOTAL_CORES", cores, stage.reasons[key.CORES]),  # run.sh: local[N]
            Variable("NUM_EXECUTORS", 1, unread),
            Variable("NUM_EXECUTOR_CORES", cores, unread),
            total,
            driver,
            Variable("EXECUTOR_MEMORY", driver.value, unread),
        ]
    product = f"{stage.executors} executor(s) x {cores} cores"
    return [
        Variable("TOTAL_CORES", stage.executors * cores, product, key.CORES_MAX),
        count("NUM_EXECUTORS", key.INSTANCES, stage.executors),
        count("NUM_EXECUTOR_CORES", key.CORES, cores),
        total,
        driver,
        heap("EXECUTOR_MEMORY", key.HEAP),
    ]
