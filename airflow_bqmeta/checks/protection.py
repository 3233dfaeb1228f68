"""Which tables have no freshness or growth check that could fail, and the rule that gives one."""

import json
from collections.abc import Mapping, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np

from airflow_bqmeta.checks.lateness.last_write import last_write
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.findings import FRESHNESS, GROWTH, Finding
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.states import MODIFIED
from airflow_bqmeta.model.time import DAY, to_seconds
from airflow_bqmeta.policy.patterns import exactly

ROOM = 1.5  # times its longest silence, so that the limit raises no alarm by itself


class Unprotected(NamedTuple):
    ref: TableRef
    reasons: dict[str, str]  # by check
    rule: str  # an entry of `rules`, in one line of YAML


def unprotected(findings: Mapping[Target, Sequence[Finding]]) -> list[Unprotected]:
    """Leaves out scratch tables, those that are still learning, and those skipped whole."""
    found = []
    for target in (t for t in findings if t.shows_data and not t.is_scratch):
        gaps = {c: gap for c in (FRESHNESS, GROWTH) if (gap := _gap(target, c, findings[target]))}
        if gaps:
            keys = ", ".join(f"{check}: {setting}" for check, (_, setting) in gaps.items())
            reasons = {check: reason for check, (reason, _) in gaps.items()}
            name = json.dumps(exactly(str(target.ref)), ensure_ascii=False)
            found.append(Unprotected(target.ref, reasons, f"{{tables: {name}, {keys}}}"))
    return found


def _gap(target: Target, check: str, findings: Sequence[Finding]) -> tuple[str, str] | None:
    """The reason, and the setting that would close it."""
    is_off = check in target.settings.switched_off
    if not (is_off or any(f.check == check and f.passes and not f.could_fail for f in findings)):
        return None
    if check == GROWTH:
        return ("a rule turns it off", "on") if is_off else ("it is empty", "{min_rows: 1}")
    reason = "a rule turns it off" if is_off else "it has no schedule and no limit"
    return reason, f"{{max_age: {_days_allowed(target)}d}}"


def _days_allowed(target: Target) -> int:
    gaps = np.diff(np.unique(target.loads[:, MODIFIED]))
    silence = target.seconds - to_seconds(last_write(target).at)
    return min(max(ceil(ROOM * gaps.max(initial=silence) / DAY), 1), 3650)
