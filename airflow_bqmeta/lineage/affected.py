"""The views and the dbt exposures that a failing table reaches."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from airflow_bqmeta.lineage.graph import Inputs, Users, built_from
from airflow_bqmeta.model.findings import Finding, Status
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.policy.dbt.model import Exposure
from airflow_bqmeta.policy.scope import Scope

MOST_LISTED = 20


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
