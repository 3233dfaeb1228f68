"""What lies before a failure: its job, and the failing source that explains it."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping

from airflow_bqmeta.lineage.graph import Users
from airflow_bqmeta.lineage.reach import Graph
from airflow_bqmeta.model.findings import LOAD, NO_WRITE, Finding, Status, Symptom
from airflow_bqmeta.model.jobs import Job
from airflow_bqmeta.model.names import TableRef


def add_lineage(findings: list[Finding], graph: Graph) -> None:
    """Tell each failure what lies before it and after it, by jobs, by dbt and by views."""
    if failing := {finding.ref for finding in findings if finding.status is Status.FAIL}:
        graph.follow_wildcards(failing)
        name_causes(findings, graph.users, graph.jobs.writers)
        graph.name_reach(findings)


def name_causes(findings: list[Finding], users: Users, writers: Mapping[TableRef, Job]) -> None:
    """Give each failure the job that wrote its table, and the failing source that explains it."""
    failures = [finding for finding in findings if finding.status is Status.FAIL]
    faults: dict[TableRef, set[Symptom]] = defaultdict(set)
    for finding in failures:
        faults[finding.ref] |= {finding.symptom} if finding.symptom else set()
    own = {finding.ref for finding in failures if finding.is_own_fault}
    roots = {kind: _roots(kind, faults, users, own) for kind in Symptom}
    for finding in failures:
        context = dict(finding.context or {})
        job = writers.get(finding.ref)
        if job and finding.cause not in NO_WRITE:
            context.setdefault("job", job.describe())
        symptoms = finding.symptom, Symptom.SHAPE if finding.check == LOAD else None
        explaining = [roots[kind] for kind in Symptom if kind in symptoms]
        sources = [root[finding.ref] for root in explaining if finding.ref in root]
        if sources and not finding.is_own_fault:
            context["upstream"] = str(sources[0])
        finding.context = context or None


def _roots(
    kind: Symptom, faults: Mapping[TableRef, set[Symptom]], users: Users, own: set[TableRef]
) -> dict[TableRef, TableRef]:
    """For each table below a failing one, the furthest up. A root is never below another,
    unless its fault is known to be its `own`."""
    failing = sorted(ref for ref, kinds in faults.items() if kind in kinds)

    def spread(starts: Iterable[TableRef]) -> dict[TableRef, TableRef]:
        reached: dict[TableRef, TableRef] = {}
        for start in starts:
            waiting = deque([] if start in reached else [start])
            reached.setdefault(start, start)
            while waiting:
                for table in users.get(waiting.popleft(), ()):
                    if table not in reached and table not in own:
                        reached[table] = start
                        waiting.append(table)
        return reached

    # Nothing that started earlier reaches a later start, so in reverse the true roots come first.
    starts = [ref for ref, start in spread(failing).items() if ref == start]
    return {ref: root for ref, root in spread(reversed(starts)).items() if ref != root}
