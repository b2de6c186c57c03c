"""The time of a plan that was made from a run, and what its user should know of that."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath

from sparkfit.base.findings import Finding, listed
from sparkfit.base.units import duration, human, plural, time_span
from sparkfit.hardware.values import MAX_NODES
from sparkfit.jobs.custom.sizing import Seen
from sparkfit.runs.replay import estimate, useful_machines
from sparkfit.runs.workload import Cluster, Workload
from sparkfit.sizing.plan import Plan
from sparkfit.spark import Conf, gpu
from sparkfit.spark.gpu_costs import gpu_cores
from sparkfit.spark.grants import grant

_FAR = 20  # assumed: one run says little of how a job grows to so many times its size


def cluster_of(plan: Plan) -> Cluster:
    stage, site, node = plan.stages[0], plan.site, plan.hardware.nodes[0]
    conf = Conf(stage.conf)
    machines = sum(map(bool, grant(conf, site, plan.offers).placed))
    shape = (stage.slots, stage.slots // stage.executors, machines, site.manager.in_driver)
    return replace(
        Cluster.of(conf, *shape),
        gpu_cores=gpu_cores(gpu.smallest(gpu.used(site))) if conf.on_gpu else 0,
        disk_speed=node.disk_speed,
        ram_bytes=node.memory_bytes,
    )


def timed(plan: Plan, job: Workload) -> Plan:
    cluster = cluster_of(plan)
    time, most = estimate(job, cluster), useful_machines(job, cluster, MAX_NODES)
    return replace(
        plan,
        seconds=(time.low, time.high),
        expected_seconds=time.expected,
        useful_nodes=most if most < MAX_NODES * 0.8 else None,
    )


def describe(job: Workload) -> str:
    size = f"{human(job.input_bytes)}, " if job.input_bytes else ""
    times = "as in" if job.scale == 1 else f"{float(f'{job.scale:.3g}'):,g} times that of"
    fitted = f"; growth fitted to {job.runs} runs" if job.runs > 1 else ""
    return f"{size}{times} the run {PurePath(job.log).name}{fitted}"


def advise(plan: Plan, seen: Seen) -> Iterator[Finding]:
    job = seen.workload
    if not job.is_whole:
        message = (
            f"The run of {job.log} failed or did not end, so the time and the disk are only for as "
            "much of the job as it did."
        )
        yield Finding.warning("log-incomplete", message, "Plan again from a run that ends well.")
    if job.runs == 1 and job.scale > _FAR:
        message = (
            f"The input is {job.scale:,.0f} times that of the only run, and each stage is taken to "
            "grow in step with it."
        )
        fix = "Run a sample of three times the size too, and give both logs to have that measured."
        yield Finding.info("growth-assumed", message, fix)
    yield from heap_below_peak(Conf(plan.spark_conf()).size(plan.site.manager.heap), plan, seen)
    if plan.stack.rapids and not job.ran_on.gpu_cores:
        yield from _on_gpus(plan, job)


def heap_below_peak(heap: int, plan: Plan, seen: Seen) -> Iterator[Finding]:
    tasks, had = plan.stages[0].slots // plan.stages[0].executors, seen.workload.ran_on.tasks
    if heap < seen.heap_peak * min(1, tasks / had):
        yield Finding.warning(
            "heap-below-peak",
            f"The heap is {human(heap)} for {plural(tasks, 'task')} at once, and the run used "
            f"{human(seen.heap_peak)} for {had:,}. Only some of that may have been garbage.",
            "Try a sample with this plan first, or use machines with more RAM.",
        )


def _on_gpus(plan: Plan, job: Workload) -> Iterator[Finding]:
    cluster, cores = cluster_of(plan), sum(node.cores for node in plan.hardware.machines)
    on_cpus = replace(cluster, gpu_cores=0, slots=cores, machines=len(plan.offers))
    with_gpus = estimate(job, cluster)
    without = estimate(job, replace(on_cpus, partitions=max(cores, cluster.partitions)))
    message = (
        f"With GPUs the job should take {time_span((with_gpus.low, with_gpus.high))}, and on the "
        f"same machines' {plural(cores, 'core')} alone {time_span((without.low, without.high))}."
    )
    if with_gpus.expected >= without.expected:
        yield Finding.warning("gpu-gain", f"{message} They are not worth it.", "Use --gpus 0.")
    else:
        gain = f" They are worth up to {without.expected / with_gpus.expected:.1f} times the price."
        yield Finding.info("gpu-gain", message + gain, "Run a sample on them to measure that.")
    stays = [step for step in job.steps if step.stays_on_cpus and step.grows]
    if stays:
        ms = Counter[str]()
        for step in stays:
            ms[step.stays_on_cpus] += step.ms
        parts = [f"{kind} ({duration(spent / 1000)})" for kind, spent in ms.most_common()]
        longest = max(stays, key=lambda step: step.ms).label
        yield Finding.info(
            "stays-on-cpus",
            f"Stages with {listed(parts)} took {ms.total() / sum(s.ms for s in job.steps):.0%} of "
            f"the tasks' time, and stay on CPUs. The longest is: {longest or 'unnamed'}.",
            "Written with Spark's own SQL functions, they could run on the GPUs.",
        )
