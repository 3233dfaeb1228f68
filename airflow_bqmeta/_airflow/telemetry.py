"""What Airflow's own tools are told: a gate's results as lineage, and the monitor's as metrics."""

import re
from collections.abc import Iterable
from typing import Any

from airflow_bqmeta._airflow import compat
from airflow_bqmeta.model.counts import Counts
from airflow_bqmeta.model.findings import POLICY, Finding, Status
from airflow_bqmeta.model.names import TableRef


def lineage_of(named: Iterable[TableRef], findings: Iterable[Finding]) -> Any:
    """Only the OpenLineage provider leads here, so its libraries are installed."""
    from airflow.providers.openlineage.extractors import OperatorLineage

    by_table: dict[TableRef, list[Finding]] = {ref: [] for ref in named}
    for finding in findings:
        if finding.ref.table != "*" and finding.check != POLICY:
            by_table.setdefault(finding.ref, []).append(finding)
    return OperatorLineage(inputs=[_input(ref, own) for ref, own in by_table.items()])


def _input(ref: TableRef, findings: list[Finding]) -> Any:
    from openlineage.client.event_v2 import InputDataset
    from openlineage.client.facet_v2 import data_quality_assertions_dataset as quality

    def assertion(finding: Finding) -> Any:
        more = {"severity": finding.severity, "actual": finding.message}
        # Older clients have neither field.
        known: dict[str, Any] = {k: v for k, v in more.items() if hasattr(quality.Assertion, k)}
        return quality.Assertion(finding.check, finding.status is Status.OK, **known)

    # An assertion can only pass or fail, and a check that could not judge did neither.
    judged = [assertion(f) for f in findings if f.status in (Status.OK, Status.FAIL)]
    facets: dict[str, Any] = {}
    if judged:
        facets["dataQualityAssertions"] = quality.DataQualityAssertionsDatasetFacet(judged)
    return InputDataset("bigquery", str(ref), inputFacets=facets)


def send_counts(ti: Any, counts: Counts, watched: int) -> None:
    """Each goes out with tags, and again with the task in its name: plain StatsD drops tags."""
    index = compat.map_index(ti)
    tags = {"dag_id": ti.dag_id, "task_id": ti.task_id}
    tags |= {"map_index": str(index)} if index >= 0 else {}
    task = re.sub(r"[^A-Za-z0-9_.-]", "_", ".".join(tags.values()))
    figures = {
        "failing": counts.tables + counts.datasets,
        "unknown": counts.unread,
        "watched": watched,
    }
    stats = compat.stats()
    for name, value in figures.items():
        stats.gauge(f"bqmeta.tables_{name}", value, tags=tags)
        stats.gauge(f"bqmeta.{task}.tables_{name}", value)
