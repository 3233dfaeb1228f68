"""What a task stores of its run, so that its tab can be drawn with no call to BigQuery."""

import heapq
import json
import logging
from collections.abc import Mapping
from typing import Any

from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.findings import Finding, Status
from airflow_bqmeta.policy.policy import Policy
from airflow_bqmeta.report.explanations import WARN, Explanation, explain_tables, table_status

MOST_TABLES = 30
MOST_BYTES = 120_000
_WORST_FIRST = (Status.FAIL, Status.UNKNOWN, WARN, Status.LEARNING, Status.OK, Status.SKIPPED)

log = logging.getLogger(__name__)


class WorstTables:
    """Takes a run's findings a batch at a time, and charts only the worst tables."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._explanations: list[Explanation] = []
        self._tables = 0
        self._at: str | None = None

    def add(self, findings: Mapping[Target, list[Finding]]) -> None:
        orders = {t: _WORST_FIRST.index(table_status(own)) for t, own in findings.items() if own}
        self._tables += len(orders)
        to_beat = _order(self._explanations[-1]) if len(self._explanations) == MOST_TABLES else None
        worst = heapq.nsmallest(MOST_TABLES, orders, key=orders.__getitem__)
        new = {t: findings[t] for t in worst if to_beat is None or orders[t] < to_beat}
        if new:
            self._at = worst[0].now.isoformat(timespec="seconds")
            try:
                self._explanations += explain_tables(new, self._policy)
            except Exception:  # a failed chart must not stop the run's alerts
                log.exception("Some tables will have no chart in this task's tab")
            self._explanations = heapq.nsmallest(MOST_TABLES, self._explanations, key=_order)

    def to_json(self) -> dict[str, Any]:
        """The tables worst first, as many as fit in MOST_BYTES."""
        tables, size, policy = [], 0, self._policy
        for own in sorted(self._explanations, key=lambda own: (_order(own), own.ref)):
            table = own.to_json() | own.charts
            size += len(json.dumps(table))
            if size > MOST_BYTES:
                break
            tables.append(table)
        return {
            "format": 1,
            **({"at": self._at} if self._at else {}),
            "zone": str(policy.timezone),
            "projects": list(policy.projects),
            "tables": tables,
            "left_out": self._tables - len(tables),
        }


def _order(own: Explanation) -> int:
    return _WORST_FIRST.index(own.status)
