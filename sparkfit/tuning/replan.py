"""Plans the job again with the planner of `--job custom`, from the sizes that its run measured."""

import platform
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from sparkfit.base.errors import SparkfitError
from sparkfit.base.findings import Finding
from sparkfit.base.units import MIB, ceil_div, human, plural, spark_size
from sparkfit.hardware.model import Gpu, Hardware, Node
from sparkfit.hardware.options import MachineOptions, named_gpus
from sparkfit.hardware.profiles import ASSUMED_GPU, parse_gpus
from sparkfit.hardware.values import MAX_MEMORY, MAX_NODES
from sparkfit.jobs.custom.job import CustomJob
from sparkfit.jobs.custom.measured import RELIED_ON, measured
from sparkfit.runs.run import Run
from sparkfit.sizing.demand import rounded
from sparkfit.sizing.executor import Inputs
from sparkfit.sizing.plan import Paths, Plan
from sparkfit.sizing.search import make_plan
from sparkfit.spark import Conf, Containers, Site, gpu, keys
from sparkfit.tuning import settings
from sparkfit.tuning.symptom import Symptom

# The run's settings that the plan must take as they are.
_KEPT = (*RELIED_ON, keys.PYTHON_MEMORY, keys.OFF_HEAP, keys.USE_OFF_HEAP)
_OVERHEAD_KEYS = {keys.OVERHEAD, f"{keys.OVERHEAD}Factor"}
_MOST_BLIND_GROWTH = 4  # assumed: the most that a heap grows on machines whose RAM is not known
_ON_THIS_MACHINE = ("local[", "spark://127.", "spark://localhost:")


class Planner:
    """Plans for one run. If its machines' RAM is not known, they are given no limit."""

    def __init__(
        self, run: Run, conf: Conf, options: MachineOptions, base: Hardware | None
    ) -> None:
        self.run, self.conf, self.options = run, conf, options
        self.sizes, self.knows_ram = measured([run]), True
        self.notes: list[Finding] = []  # what was assumed of the hardware
        hardware = options.hardware(base) if base or options.profile else self._guess_machines()
        self.machines = len(hardware.machines)
        try:
            self._plan_on(hardware)
        except SparkfitError:  # The model has margins, and a run may have done without them.
            message = "By the model the machines are too small, so their RAM was left out of it."
            note = Finding.warning("does-not-fit", message, "Use machines with more memory.")
            self.knows_ram, self.notes = False, [note]
            self._plan_on(hardware)

    def _guess_machines(self) -> Hardware:
        """The options come first, then this machine if the run could be from it, then the log."""
        run, options = self.run, self.options
        if not (options.cores and options.memory) and _could_be_here(run, self.conf):
            hardware = options.hardware()
            node = hardware.nodes[0]
            size = f"{plural(node.cores, 'core')} and {human(node.memory_bytes)}"
            message = f"The run is taken to have been on this machine, of {size}."
            fix = "If it was not, give --cores and --memory, or --profile."
            self.notes.append(Finding.info("hardware-named", message, fix))
            return hardware
        if not options.memory:
            message = (
                "An event log does not say how large its machines are. So memory is raised only "
                "where the run shows that it must be, and was not held against their RAM."
            )
            fix = "Describe them with --cores, --memory, --gpus and --nodes, or --profile."
            self.knows_ram, self.notes = False, [Finding.info("hardware-unknown", message, fix)]
        cores, nodes = (
            options.cores or run.hosts[0],
            options.nodes or min(len(run.hosts), MAX_NODES),
        )
        memory = options.memory or MAX_MEMORY
        hardware = replace(options, cores=cores, memory=memory, nodes=nodes, gpus=0).hardware()
        if options.cores or options.nodes:
            return hardware
        kinds = Counter(
            run.hosts[:MAX_NODES]
        ).items()  # Only the cores that it was given are known.
        return replace(
            hardware, nodes=tuple(replace(hardware.nodes[0], cores=c, count=n) for c, n in kinds)
        )

    def _plan_on(self, hardware: Hardware) -> None:
        run, conf, options = self.run, self.conf, self.options
        if not self.knows_ram:  # Nor can any be set aside for the system or the driver.
            unlimited = tuple(replace(node, memory_bytes=MAX_MEMORY) for node in hardware.nodes)
            hardware = replace(hardware, nodes=unlimited, offered=True)
        nodes = tuple(_with_gpus(node, run, conf, options) for node in hardware.nodes)
        manager = run.manager
        if manager.in_driver:
            nodes = (replace(nodes[0], count=1),)
        self.cores = sum(node.cores * node.count for node in nodes)
        first, *others = nodes
        if manager.has_application_master and first.cores == run.hosts[0]:
            # The planner keeps a core for the application master, and this run did not.
            rest = [replace(first, count=first.count - 1)] if first.count > 1 else []
            nodes = (replace(first, cores=first.cores + 1, count=1), *rest, *others)
        site = Site(replace(hardware, nodes=nodes), settings.stack(run), manager, Containers(MIB))
        pins = {key: conf.values[key] for key in _KEPT if key in conf}
        if manager.has_containers and _OVERHEAD_KEYS & run.conf.values.keys():
            # No log shows the use of it, so executors keep what the user gave for their cores.
            pins |= {keys.OVERHEAD: conf.values[keys.OVERHEAD], keys.CORES: str(run.executor_cores)}
        master = None if manager.in_driver else conf.values[keys.MASTER]
        self.inputs = Inputs(site, master, CustomJob(self.sizes), Paths(), pins, gpu.used(site))
        self.unpinned = self.plan()  # the plan for a job that may choose its executors

    def plan(self, *alternatives: Mapping[str, str]) -> Plan:
        """The plan around the first of these sets of pins that fits, or else around none."""
        pins = ({**self.inputs.pins, **each} for each in (*alternatives, {}))
        return make_plan(replace(self.inputs, pins=each) for each in pins)

    @property
    def same_executors(self) -> dict[str, str]:
        pins = {keys.CORES: str(self.run.executor_cores)}
        if not self.inputs.site.manager.in_driver:
            # Executors of another resource profile may be narrower.
            pins[keys.INSTANCES] = str(max(1, self.run.slots // self.run.tasks_at_once))
        return pins

    def mending(self, symptoms: Sequence[Symptom], shape: Mapping[str, str]) -> Plan:
        """The plan for executors of this shape, taken to the symptoms' bounds as far as it fits."""
        conf = self.conf
        free, heap = Conf(self.plan(shape).spark_conf()), self.inputs.site.manager.heap
        least = dict(sorted(item for each in symptoms for item in each.at_least.items()))
        most = {key: bound for each in symptoms for key, bound in each.at_most.items()}
        if heap in least and not self.knows_ram:
            least[heap] = min(least[heap], conf.size(heap) * _MOST_BLIND_GROWTH)
        sizes = {key: rounded(bound) for key, bound in least.items() if free.size(key) < bound}
        may_grow = not shape or any(heap in each.raises for each in symptoms)
        if not (may_grow and self.knows_ram):
            # The rest is then planned for the heap that the job will have.
            kept = most.get(heap, conf.size(heap))
            sizes[heap] = rounded(least[heap]) if heap in least else kept
        pins = dict(shape) | {
            key: str(bound) if key == keys.GPU_TASKS else spark_size(bound)
            for key, bound in most.items()
            if settings.amount(free, key) > bound and key != heap
        }
        return self.plan(*(pins | each for each in _toward(sizes, free)), pins)


def _toward(sizes: Mapping[str, int], free: Conf) -> Iterator[dict[str, str]]:
    """Yield the wanted sizes, and then fallbacks that step back towards the model's sizes."""
    yield {key: spark_size(size) for key, size in sizes.items()}
    for share in (3 / 4, 1 / 2, 1 / 4):
        between = {k: free.size(k) + (size - free.size(k)) * share for k, size in sizes.items()}
        yield {key: spark_size(rounded(size)) for key, size in between.items()}


def _could_be_here(run: Run, conf: Conf) -> bool:
    master = conf.values.get(keys.MASTER, "")
    if not (master == "local" or master.startswith(_ON_THIS_MACHINE)):
        return False
    here = MachineOptions().hardware().nodes[0]
    return (
        run.kernel == platform.release()
        and run.executors * run.heap <= here.memory_bytes
        and run.hosts[0] <= here.cores
        and (bool(here.gpus) or not conf.on_gpu)
    )


def _with_gpus(node: Node, run: Run, conf: Conf, options: MachineOptions) -> Node:
    """A run on CPUs stays on them. One on GPUs has at least one for each of its executors."""
    if not conf.on_gpu:
        return replace(node, gpus=())
    if gpu.usable(node):
        return node
    cards = named_gpus(options.gpus) or (_least_gpu(run, conf),)
    return replace(node, gpus=cards[:1] * max(len(cards), ceil_div(run.executors, len(run.hosts))))


def _least_gpu(run: Run, conf: Conf) -> Gpu:
    """The log names no GPU, but its pool was a known share of one, and held at least its peak."""
    (assumed,) = parse_gpus(ASSUMED_GPU)
    least = int(run.device_peak / (conf.number(gpu.ALLOC) or 1))
    return replace(assumed, name="GPU", memory_bytes=max(least, assumed.memory_bytes))
