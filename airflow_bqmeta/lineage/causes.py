"""What lies before a failure, and what after it: its job, its source, and the views it reaches."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence

from airflow_bqmeta.lineage.graph import Inputs, Users, built_from
from airflow_bqmeta.model.findings import LOAD, Cause, Finding, Status, Symptom
from airflow_bqmeta.model.job_log import JobLog
from airflow_bqmeta.model.jobs import Job
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.policy.dbt.model import Exposure
from airflow_bqmeta.policy.scope import Scope

_NO_WRITE = (Cause.STALLED, Cause.GONE, Cause.EXPIRING)

MOST_LISTED = 20


def add_lineage(
    findings: list[Finding], views: Inputs, scope: Scope, jobs: JobLog | None = None
) -> None:
    """Tell each failure what lies before it and after it, by jobs, by dbt and by views."""
    jobs = jobs or JobLog()
    others = [jobs.lineage.reads, *(manifest.inputs for manifest in scope.policy.manifests)]
    if any(finding.status is Status.FAIL for finding in findings):
        name_causes(findings, built_from([views, *others]), jobs.writers)
        name_affected(findings, views, others, scope)


def name_causes(findings: list[Finding], users: Users, writers: Mapping[TableRef, Job]) -> None:
    """Give each failure the job that wrote its table, and the failing source that explains it."""
    failures = [finding for finding in findings if finding.status is Status.FAIL]
    faults: dict[TableRef, set[Symptom]] = defaultdict(set)
    for finding in failures:
        faults[finding.ref] |= {finding.symptom} if finding.symptom else set()
    roots = {kind: _roots(kind, faults, users) for kind in Symptom}
    for finding in failures:
        context = dict(finding.context or {})
        job = writers.get(finding.ref)
        if job and finding.cause not in _NO_WRITE:
            context.setdefault("job", job.describe())
        symptoms = finding.symptom, Symptom.SHAPE if finding.check == LOAD else None
        explaining = [roots[kind] for kind in Symptom if kind in symptoms]
        if sources := [root[finding.ref] for root in explaining if finding.ref in root]:
            context["upstream"] = str(sources[0])
        finding.context = context or None


def _roots(
    kind: Symptom, faults: Mapping[TableRef, set[Symptom]], users: Users
) -> dict[TableRef, TableRef]:
    """For each table below a failing one, the furthest up. A root is never below another."""
    failing = sorted(ref for ref, kinds in faults.items() if kind in kinds)

    def spread(starts: Iterable[TableRef]) -> dict[TableRef, TableRef]:
        reached: dict[TableRef, TableRef] = {}
        for start in starts:
            waiting = deque([] if start in reached else [start])
            reached.setdefault(start, start)
            while waiting:
                for table in users.get(waiting.popleft(), ()):
                    if table not in reached:
                        reached[table] = start
                        waiting.append(table)
        return reached

    # Nothing that started earlier reaches a later start, so in reverse the true roots come first.
    starts = [ref for ref, start in spread(failing).items() if ref == start]
    return {ref: root for ref, root in spread(reversed(starts)).items() if ref != root}


def name_affected(
    findings: Iterable[Finding], views: Inputs, others: Sequence[Inputs], scope: Scope
) -> None:
    """Only views lie between a table and the views that it affects. Anything may lead to an
    exposure."""
    shown: dict[TableRef, list[Exposure]] = defaultdict(list)
    for manifest in scope.policy.manifests:
        for exposure in manifest.exposures:
            for ref in exposure.reads:
                shown[ref].append(exposure)
    readers, users = built_from([views]), built_from([views, *others] if shown else [])
    for finding in findings:
        if finding.status is not Status.FAIL or not finding.symptom:
            continue
        context = dict(finding.context or {})
        affected = _below(finding.ref, readers) - {finding.ref}
        if names := sorted(str(view) for view in affected if scope.may_name(view)):
            context |= {"views": names[:MOST_LISTED], "view_count": len(names)}
        reached = _below(finding.ref, users)
        reached.update(ref for ref in shown if finding.ref.table == "*" and finding.ref.covers(ref))
        if links := {own.name: own.url for ref in reached for own in shown.get(ref, ())}:
            listed = [{"name": name, "url": links[name]} for name in sorted(links)[:MOST_LISTED]]
            context |= {"exposures": listed, "exposure_count": len(links)}
        finding.context = context or None


def _below(start: TableRef, users: Users) -> set[TableRef]:
    reached, waiting = {start}, [start]
    while waiting:
        new = set(users.get(waiting.pop(), ())) - reached
        reached |= new
        waiting += new
    return reached
