"""What a task publishes: its log and its XComs."""

import json
from collections.abc import Mapping
from typing import Any

from airflow_bqmeta._airflow.results import EVIDENCE_KEY, FINDINGS_KEY
from airflow_bqmeta.model.results import RunResult
from airflow_bqmeta.report.muted import MuteFor, counts_of, json_with_mark, with_mark
from airflow_bqmeta.report.text import findings_text, summary_line

MAX_XCOM_BYTES = 48_000
MOST_HEALTHY_LOGGED = 50


def log_text(result: RunResult, mute_for: MuteFor) -> str:
    findings = result.problems
    if result.counts.total() - len(findings) <= MOST_HEALTHY_LOGGED:
        findings = sorted(result.findings, key=lambda finding: finding.rank)
    table = [findings_text([with_mark(f, mute_for) for f in findings])] if findings else []
    headline = ", ".join(counts_of(result, mute_for).in_words())
    return "\n".join(filter(None, [headline, *table, summary_line(result), *result.notes]))


def push_result(ti: Any, result: RunResult, mute_for: MuteFor, **more: Mapping[str, Any]) -> None:
    ti.xcom_push(key=FINDINGS_KEY, value=to_xcom(result, mute_for))
    if result.evidence is not None:
        counts = {"problem_counts": counts_of(result, mute_for)._asdict()}
        ti.xcom_push(key=EVIDENCE_KEY, value=_plain(result.evidence | counts | more))


def to_xcom(result: RunResult, mute_for: MuteFor) -> dict[str, Any]:
    """The CLI's JSON, with as many of the worst findings as fit. The summary counts them all."""
    kept, size = [], 1_000
    for finding in result.problems:
        item = _plain(json_with_mark(finding, mute_for))
        size += len(json.dumps(item)) + 2
        if size > MAX_XCOM_BYTES:
            break
        kept.append(item)
    return {"findings": kept, "summary": result.summary()}


def _plain(value: Any) -> Any:
    """PostgreSQL refuses NaN, and the REST API gives a tuple in Airflow's own encoding."""
    return json.loads(json.dumps(value), parse_constant=lambda name: None)
