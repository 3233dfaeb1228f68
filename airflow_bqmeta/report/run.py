"""A task's tab, from its state and the two XComs that it stored."""

from typing import Any

from airflow_bqmeta.incidents.groups import worst_first
from airflow_bqmeta.model.counts import Counts
from airflow_bqmeta.model.findings import Finding
from airflow_bqmeta.report.page import message_page, render

_ENDED = ("success", "failed", "skipped", "upstream_failed", "removed")


def run_page(title: str, findings: Any, evidence: Any, state: str | None = "success") -> str:
    """Another provider's task may use the same keys for something else."""
    if not (isinstance(findings, dict) and {"findings", "summary"} <= findings.keys()):
        return _without_findings(title, state)
    if not (isinstance(evidence, dict) and evidence.get("format") == 1):
        evidence = {"tables": []}
    listed = findings["findings"]
    known = {(finding["table"], finding["check"]) for finding in listed}
    charted = (finding for table in evidence["tables"] for finding in table["findings"])
    more = [finding for finding in charted if (finding["table"], finding["check"]) not in known]
    problems = [f for f in (*listed, *more) if f["status"] in ("fail", "unknown")]
    problems.sort(key=lambda item: worst_first([Finding.from_json(item)]))
    is_waiting = "waiting" in evidence and state not in (*_ENDED, None, "up_for_retry")
    return render(
        {
            "at": listed[0]["at"] if listed else None,
            "problem_counts": Counts.of([*map(Finding.from_json, problems)])._asdict(),
            **evidence,
            "view": "run",
            "title": title,
            "summary": findings["summary"],
            "problems": problems,
            "waiting": evidence["waiting"] if is_waiting else None,
            "runs_again": not is_waiting and state not in (*_ENDED, "running"),
        }
    )


def _without_findings(title: str, state: str | None) -> str:
    where = "Findings appear here when a bqmeta operator or sensor has judged its tables."
    if state in _ENDED:
        text = f"{where} If this is one, its log says what stopped it."
        return message_page(title, "This task has stored no findings", text, "skipped")
    heading = "This task is running" if state == "running" else "This task has stored no findings"
    return message_page(title, heading, f"{where} This page updates itself.", "learning")
