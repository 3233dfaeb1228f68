"""A sensor's wait, in a form that the worker and the triggerer can hand to each other."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass, field, fields
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING

from airflow_bqmeta._airflow.connections import GoogleConnection
from airflow_bqmeta.incidents.addresses import fingerprint
from airflow_bqmeta.model.findings import StartingCount
from airflow_bqmeta.model.time import from_seconds
from airflow_bqmeta.policy.demands import GateArguments, Wait
from airflow_bqmeta.policy.document import deserialise, serialise
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.period_asked import PeriodAsked

if TYPE_CHECKING:
    from airflow_bqmeta.app.gates import Look
    from airflow_bqmeta.policy.policy import Policy


@dataclass
class Waiting:
    """Times are epoch seconds. It holds the policy itself, as a triggerer may lack the file."""

    policy: Policy
    tables: list[str]
    gcp_conn_id: str
    impersonation_chain: str | list[str] | None
    started: float
    times_out: float
    since: float | None
    min_rows: int | None
    age_is_enough: bool
    deadline: float | None = None  # the earliest `by` of what the latest look still awaited
    baselines: dict[str, list[int]] = field(default_factory=dict)  # the starting counts
    limits: list[str] = field(default_factory=list)
    least_rows: int | None = None  # the rows that each table must hold; `min_rows` counts new rows
    partition: str | None = None
    matches_any: bool = False
    settle: float | None = None
    progress: str = ""  # a fingerprint of what the latest look still awaited

    def to_text(self) -> str:
        own = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "policy"}
        return json.dumps(serialise(self.policy) | own)

    @classmethod
    def from_text(cls, text: str) -> Waiting:
        stored = json.loads(text)
        own = {f.name: stored[f.name] for f in fields(cls) if f.name in stored}
        return cls(deserialise(stored), **own)

    @cached_property
    def google(self) -> GoogleConnection:
        return GoogleConnection(self.gcp_conn_id, self.impersonation_chain)

    def look(self, *, with_evidence: bool = False) -> Look:
        from airflow_bqmeta.app.gates import look
        from airflow_bqmeta.app.session import Session

        counts = {
            t: StartingCount(c[0], c[1], any(c[2:3]), *c[3:]) for t, c in self.baselines.items()
        }
        settle = timedelta(seconds=self.settle) if self.settle else None
        gate = GateArguments(
            self.limits,
            min_rows=self.least_rows,
            since=None if self.since is None else from_seconds(self.since),
            partition=PeriodAsked.parse(self.partition) if self.partition else None,
            wait=Wait(
                from_seconds(self.started), self.min_rows, self.age_is_enough, counts, settle
            ),
            matches_any=self.matches_any,
        )
        session, tables = Session(self.policy, self.google.connect), [*map(Pattern, self.tables)]
        is_last = session.now.timestamp() >= self.gives_up
        seen = look(session, tables, gate, with_evidence=with_evidence, is_last=is_last)
        self.baselines |= {table: list(count) for table, count in seen.counts.items()}
        if not seen.faults:
            self.deadline = seen.deadline.timestamp() if seen.deadline else None
            self.progress = fingerprint([[f.table, f.check, f.progress] for f in seen.awaited])
        return seen

    @property
    def gives_up(self) -> float:
        return min(self.deadline or self.times_out, self.times_out)

    def seconds_left(self, look: Look | None = None) -> float:
        """From the start of `look`, so that a write just in time is seen; or else from now."""
        now = look.result.at.timestamp() if look else time.time()
        return self.gives_up - now
