"""Runs one of our interfaces against a sandbox, and notes what it cost the client and the bill."""

from __future__ import annotations

import atexit
import json
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from scale_process import BQMETA, Usage, measure
from scale_warehouse import PROJECT, TODAY, Warehouse

from airflow_bqmeta._sandbox.bigquery import BigQuerySandbox
from airflow_bqmeta._sandbox.server import Reply, Request
from airflow_bqmeta._sandbox.slack import SlackStandIn

# The sandbox is far slower than BigQuery at a large query, and shares the machine.
POLICY = f"projects: [{PROJECT}]\ntimezone: {TODAY.tzinfo}\ntimeout: 2h\n"
MOST_FALSE = 1 / 20_000  # of the tables; the loads have noise, so a few may look wrong
COSTS = ("Requests", "In series", "CPU", "Peak memory", "Billed")


class TimedSandbox(BigQuerySandbox):
    def __init__(self) -> None:
        self.spans: list[tuple[float, float]] = []
        super().__init__()

    def handle(self, request: Request) -> Reply:
        began = time.monotonic()
        try:
            return super().handle(request)
        finally:
            self.spans.append((time.monotonic(), began))

    def reset_counts(self) -> None:
        super().reset_counts()
        self.spans.clear()

    def in_series(self) -> int:
        """The longest chain of requests in which each began after the one before had ended."""
        length, free_at = 0, 0.0
        for ended, began in sorted(self.spans):
            if began >= free_at:
                length, free_at = length + 1, ended
        return length


class Run(NamedTuple):
    usage: Usage
    requests: int
    in_series: int
    bytes_billed: int

    @property
    def printed(self) -> Any:
        return json.loads(self.usage.stdout)

    @property
    def costs(self) -> tuple[object, ...]:
        used = f"{self.usage.cpu_seconds:.1f} s", f"{self.usage.peak_mb:.0f} MB"
        return f"{self.requests:,}", self.in_series, *used, f"{self.bytes_billed / 2**20:,.0f} MiB"


@cache
def home() -> tuple[Path, str]:
    """The policy's folder and the webhook. With new ones, each run would be a newcomer's first."""
    stack = ExitStack()
    atexit.register(stack.close)
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    return Path(folder), stack.enter_context(SlackStandIn()).webhook_url


def run_program(sandbox: TimedSandbox, *command: object, rules: str = "") -> Run:
    sandbox.reset_counts()
    folder, webhook = home()
    (folder / "bqmeta.yaml").write_text(POLICY + rules)
    env = {"BIGQUERY_EMULATOR_HOST": sandbox.url, "BQMETA_SLACK_WEBHOOK_URL": webhook}
    usage = measure(command, folder, env)
    if usage.exit_code not in (0, 1) or "Traceback" in usage.stderr:
        raise SystemExit(f"{command} failed:\n{usage.stdout[:2000]}{usage.stderr}")
    return Run(usage, len(sandbox.requests), sandbox.in_series(), sandbox.bytes_billed)


def run_bqmeta(sandbox: TimedSandbox, now: datetime, *arguments: str, **options: Any) -> Run:
    clock = "--format", "json", "--now", now.isoformat()
    return run_program(sandbox, *BQMETA, *arguments, *clock, **options)


def run_task(sandbox: TimedSandbox, now: datetime, *arguments: str) -> Run:
    """Its CPU and memory leave out what Airflow and its Google provider took to start."""
    script = Path(__file__).with_name("scale_task.py").absolute()
    run = run_program(sandbox, sys.executable, script, now.isoformat(), *arguments)
    cpu, peak = json.loads(run.usage.stdout.splitlines()[-1])
    return run._replace(usage=run.usage._replace(cpu_seconds=cpu, peak_mb=peak))


def require_right_answer(run: Run, warehouse: Warehouse) -> Run:
    """A fast run counts only if it judged every table, and called just the late ones late."""
    findings, summary = run.printed["findings"], run.printed["summary"]
    errors = [f for f in findings if f["severity"] == "error"]
    late = {f["table"] for f in errors if f["check"] == "freshness"}
    false = [f"{f['table']} {f['message']}" for f in errors if f["table"] not in warehouse.late]
    is_whole = summary["tables"] >= warehouse.tables and not summary["learning"]
    if late != warehouse.late or not is_whole or len(false) > MOST_FALSE * warehouse.tables:
        raise SystemExit(
            f"Wrong findings: {summary}, {sorted(late ^ warehouse.late)[:5]}, {false[:5]}"
        )
    for message in false:
        print(f"A false alarm: {message}")
    return run
