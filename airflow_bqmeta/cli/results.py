"""How a command gives a run's result: as text or JSON, and as its exit code."""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import click

from airflow_bqmeta.cli import EXIT_FAILED, EXIT_UNKNOWN
from airflow_bqmeta.cli.options import Options
from airflow_bqmeta.incidents.state import AlertState
from airflow_bqmeta.model.findings import Finding, Status
from airflow_bqmeta.model.results import RunResult, outcome
from airflow_bqmeta.report.muted import json_with_mark, with_mark


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, ensure_ascii=False, allow_nan=False))


def print_result(options: Options, result: RunResult, **more_json: Any) -> None:
    findings = sorted(result.findings, key=lambda finding: finding.rank)
    if options.as_json:
        listed = [finding.to_json() for finding in findings]
        print_json({"findings": listed, "summary": result.summary(), **more_json})
        return
    from airflow_bqmeta.cli.terminal import print_findings
    from airflow_bqmeta.report.text import summary_line

    print_findings(findings)
    click.echo(summary_line(result))


def print_with_mutes(
    options: Options, result: RunResult, state: AlertState, **more_json: Any
) -> None:
    if options.as_json:
        findings = [
            json_with_mark(finding, state.mute_for)
            for finding in sorted(result.findings, key=lambda finding: finding.rank)
        ]
        notes = {"notes": result.notes} if result.notes else {}
        print_json({"findings": findings, "summary": result.summary(), **notes, **more_json})
    else:
        marked = [with_mark(finding, state.mute_for) for finding in result.findings]
        print_result(options, replace(result, findings=marked))
    for note in result.notes:
        click.echo(note, err=True)


def exit_code(findings: Iterable[Finding]) -> int:
    return {Status.FAIL: EXIT_FAILED, Status.UNKNOWN: EXIT_UNKNOWN}.get(outcome(findings), 0)
