"""The views and the dbt exposures that a failing table reaches."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from airflow_bqmeta.checks.naming import may_name
from airflow_bqmeta.checks.question import Question
from airflow_bqmeta.checks.registry import traits_of
from airflow_bqmeta.lineage.graph import Inputs, Users, built_from
from airflow_bqmeta.model.findings import Finding, Status
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.policy.dbt.model import Exposure

MOST_LISTED = 20


def name_affected(
    findings: Iterable[Finding], views: Inputs, others: Sequence[Inputs], question: Question
) -> None:
    """Only views lie between a table and the views that it affects. Anything may lead to an
    exposure."""
    shown: dict[TableRef, list[Exposure]] = defaultdict(list)
    for manifest in question.policy.manifests:
        for exposure in manifest.exposures:
            for ref in exposure.reads:
                shown[ref].append(exposure)
    readers, users = built_from([views]), built_from([views, *others] if shown else [])
    for finding in findings:
        if finding.status is not Status.FAIL or not traits_of(finding.check).symptoms(finding):
            continue
        context = dict(finding.context or {})
        affected = _below(finding.ref, readers) - {finding.ref}
        if names := sorted(str(view) for view in affected if may_name(view, question)):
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
