"""What each stage does, from its RDDs and from the plan of its query."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from sparkfit.runs import events
from sparkfit.runs.events import PlanNode, Rdd
from sparkfit.runs.run import COALESCE, PYTHON, StageRun
from sparkfit.runs.workload import BroadcastJoin

_MOST_QUERIES = 200  # Only the queries that are running are kept.
_LONGEST_NAME = 200
_SCOPE_NAME = re.compile(r'"name"\s*:\s*"([^"]*)"')
_OPERATORS = re.compile(
    f"Scan|Join|Cartesian|Aggregate|Window|Sort|{PYTHON}|Shuffle ?Read|Insert|Write"
    f"|ToObject|{COALESCE}"
)
_CALL_SITE = re.compile(r" at (?:.*[/\\])?([^/\\]+\.(?:py|scala|java|kt|R):[1-9]\d*)$")
# The JVM names these files where Python, or a thread of Spark's own, made the call.
_NOT_THE_USERS = re.compile(r"\w*Accessor(Impl)?\.java|\w*Future\w*\.|ThreadPool|SQLExecution\.")
_ROWS, _FILES, _SIZE = "number of output rows", "size of files read", "data size"


@dataclass
class _Query:
    description: str
    nodes: dict[int, PlanNode] = field(default_factory=dict)  # by the ids of their metrics
    values: dict[int, int] = field(default_factory=dict)

    def value(self, nodes: Iterable[PlanNode], name: str) -> int:
        """This metric of the first of the nodes that has it."""
        ids = (each.accumulator_id for node in nodes for each in node.metrics if each.name == name)
        return self.values.get(next(ids, -1), 0)

    def broadcast_join(self, join: PlanNode) -> Iterator[BroadcastJoin]:
        for small, large in zip(join.children, reversed(join.children), strict=True):
            nodes = list(_beneath(small))
            top = next((each for each in nodes if each.node_name != "InputAdapter"), small)
            # Above a shuffle, adaptive execution chose it, and both sides are shuffled anyway.
            is_shuffled = any(each.node_name.startswith(("Exchange", "Shuffle")) for each in nodes)
            if top.node_name.startswith("Broadcast") and "Join" not in top.node_name:
                files = 0 if is_shuffled else sum(self.value([each], _FILES) for each in nodes)
                if files:
                    rows = self.value(_beneath(large), _ROWS)
                    yield BroadcastJoin(files, self.value(nodes, _SIZE), rows)


def _beneath(root: PlanNode) -> Iterator[PlanNode]:
    """A node and all that feed it, with the nearest first."""
    nodes = [root]
    for node in nodes:
        nodes += node.children
        yield node


class Operators:
    def __init__(self) -> None:
        self._queries: dict[int, _Query] = {}
        self._cached = set[int]()  # the RDDs that a finished stage has put in the cache

    def follow(self, event: events.Query) -> None:
        """Take a query's start, a new plan for it, or its end."""
        if not event.spark_plan_info:
            self._queries.pop(event.execution_id, None)
            return
        if len(self._queries) > _MOST_QUERIES:  # Spark drops events when it cannot keep up.
            del self._queries[min(self._queries)]
        new = _Query((event.description or "")[:_LONGEST_NAME])
        nodes = self._queries.setdefault(event.execution_id, new).nodes
        for node in _beneath(event.spark_plan_info):
            nodes |= {metric.accumulator_id: node for metric in node.metrics}

    def update(self, event: events.DriverMetrics) -> None:
        if query := self._queries.get(event.execution_id):
            query.values.update(event.accum_updates)

    def name(self, stage: StageRun, event: events.Stage) -> None:
        """Take what is known of a stage when it is submitted."""
        info, job = event.stage_info, event.properties or {}
        # Spark names an adaptive query's stages after its own thread pool.
        number = job.get("spark.sql.execution.id", "")
        query = next((each for id, each in self._queries.items() if str(id) == number), _Query(""))
        name = job.get("spark.job.description") or query.description or info.stage_name
        stage.name, stage.in_query = name[:_LONGEST_NAME], bool(number)
        stage.builds_broadcast = "broadcast exchange" in name + job.get("spark.job.tags", "")
        stage.partitions = max(stage.partitions, info.number_of_tasks)
        stage.line = _users_line(info.stage_name, job.get("callSite.short", ""), query.description)
        for rdd in self._computed(stage, info.rdd_info):
            # A cached RDD is named after its whole plan, and a file's after its path.
            is_operator = not (_is_cached(rdd) or "/" in (rdd.name or "/"))
            stage.fills_cache |= _is_cached(rdd)
            scope = _SCOPE_NAME.search(rdd.scope or "")
            _note(stage, scope[1] if scope else "", str(rdd.name) if is_operator else "")

    def _computed(self, stage: StageRun, rdds: list[Rdd]) -> Iterator[Rdd]:
        """A stage lists all that its RDDs were made from, even what it only reads from a cache."""
        parents = {id for rdd in rdds for id in rdd.parent_ids}
        unseen = {rdd.rdd_id: rdd for rdd in rdds if rdd.rdd_id in parents}
        needed = [rdd for rdd in rdds if rdd.rdd_id not in parents]
        for rdd in needed:
            if _is_cached(rdd) and rdd.rdd_id in self._cached:
                stage.cache = rdd.rdd_id
            else:
                needed += [unseen.pop(id) for id in rdd.parent_ids if id in unseen]
                yield rdd

    def measure(self, stage: StageRun, info: events.StageInfo) -> None:
        """Generated code hides its operators from the RDDs, so their metrics name them."""
        self._cached |= {rdd.rdd_id for rdd in info.rdd_info if _is_cached(rdd)}
        counted = {a.id: int(a.value) for a in info.accumulables if _is_count(str(a.value))}
        for query in self._queries.values():
            ids = [each.id for each in info.accumulables if each.id in query.nodes]
            query.values |= {id: counted[id] for id in ids if id in counted}
            for node in {id(query.nodes[each]): query.nodes[each] for each in ids}.values():
                _note(stage, node.node_name)
                if size := query.value([node], _FILES):
                    paths = node.metadata.get("Location", "").partition("[")[2]
                    stage.tables[paths.partition(",")[0].rstrip("]")[-_LONGEST_NAME:]] = size
                elif node.node_name == "Exchange":
                    sizes = (m.accumulator_id for m in node.metrics if m.name == _SIZE)
                    stage.row_bytes += sum(counted.get(id, 0) for id in sizes)
                elif node.node_name == "BroadcastHashJoin":
                    stage.joins += tuple(query.broadcast_join(node))


def _is_count(text: str) -> bool:
    return text.isdecimal() and len(text) < 20


def _is_cached(rdd: Rdd) -> bool:
    return rdd.storage_level.use_memory or rdd.storage_level.use_disk


def _note(stage: StageRun, *names: str) -> None:
    stage.operators |= {name.strip()[:60] for name in names if _OPERATORS.search(name[:60])}


def _users_line(*call_sites: str) -> str:
    found = filter(None, (_CALL_SITE.search(each[-_LONGEST_NAME:]) for each in call_sites))
    return next((each[1] for each in found if not _NOT_THE_USERS.match(each[1])), "")
