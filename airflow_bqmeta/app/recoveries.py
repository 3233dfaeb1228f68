"""Fits recovery statements to what their datasets and tables allow now."""

from datetime import timedelta
from functools import partial

from airflow_bqmeta.bigquery.client import BigQuery
from airflow_bqmeta.bigquery.datasets import hours_to_copy
from airflow_bqmeta.checks.evaluate import Evaluation
from airflow_bqmeta.checks.recovery import shorten
from airflow_bqmeta.model.findings import Cause, Finding
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.shards import is_family


def fit_recoveries(bigquery: BigQuery, evaluation: Evaluation) -> None:
    """Once for each evaluation, before anything shows its findings."""
    findings = (finding for own in evaluation.findings.values() for finding in own)
    lost = [finding for finding in findings if "recovery" in (finding.context or {})]
    refs = list(dict.fromkeys(ref for finding in lost for ref in _to_ask(finding)))
    hours = dict(zip(refs, bigquery.map(partial(hours_to_copy, bigquery), refs), strict=True))
    for finding in lost:
        shorten(finding, timedelta(hours=min(hours[ref] for ref in _to_ask(finding))))


def _to_ask(finding: Finding) -> list[TableRef]:
    ref, dataset = finding.ref, finding.ref._replace(table="*")
    return [dataset] if finding.cause is Cause.GONE or is_family(ref.table) else [dataset, ref]
