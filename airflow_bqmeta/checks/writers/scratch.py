"""Scratch tables: those that people make for their own use. Their failures page nobody.

Each rule is narrow, since nobody would notice a real table that is taken for one.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from airflow_bqmeta.checks.lateness.connectors import share_with_company
from airflow_bqmeta.checks.lateness.schedule import ScheduleKind, learn
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.checks.writers.by_hand import is_hand_kept
from airflow_bqmeta.model.findings import Finding, Status
from airflow_bqmeta.model.history import DatasetHistory, TableHistory
from airflow_bqmeta.model.snapshots import TABLE
from airflow_bqmeta.model.states import CREATED, MODIFIED
from airflow_bqmeta.model.table_jobs import regular_times
from airflow_bqmeta.model.time import DAY, WEEK
from airflow_bqmeta.model.working_tables import working_table
from airflow_bqmeta.policy.scope import Scope

FEWEST_CAME, FEWEST_WENT = 3, 2  # at separate times
PASSING_SHARE = 0.5  # of a dataset's tables
MOST_PASSED = 200


def spared(findings: list[Finding], target: Target) -> list[Finding]:
    return [_spared(finding) for finding in findings] if target.is_scratch else findings


def _spared(finding: Finding) -> Finding:
    if finding.status is not Status.FAIL:
        return finding
    message = f"{finding.message}; it is a scratch table, so this is only a warning"
    return replace(finding, severity="warn", notify="never", is_scratch=True, message=message)


def mark_scratch(targets: Sequence[Target], history: DatasetHistory, scope: Scope) -> None:
    """`targets` are of one dataset and moment."""
    if not targets or not targets[0].demands.may_be_scratch:
        return
    if any(target.jobs.written for target in targets):
        found = [target for target in targets if _is_one_persons(target)]
    elif _tables_come_and_go(history):
        plain = [t for t in targets if _is_plain(t) and not t.is_ignored]
        tables = [t for t in targets if t.history and t.history.type == TABLE and not t.is_ignored]
        has_schedule = any(own.kind is not ScheduleKind.NONE for own in learn(tables))
        found = [] if has_schedule else _without_pipelines(plain)
    else:
        return
    for target in found:
        target.is_scratch = not _is_named(target, scope)


def _is_plain(target: Target) -> bool:
    """A query on a view is listed under its tables, so a view's readers are not known."""
    return bool(target.history and target.history.type == TABLE and not target.history.shard_count)


def _is_one_persons(target: Target) -> bool:
    jobs = target.jobs
    if not (jobs.by_hand and target.history and target.history.type == TABLE):
        return False
    is_alone = len({own.last.user for own in jobs.series}) == 1
    is_own = all(own.last.is_by_person and not own.last.invocation for own in jobs.series)
    return (
        is_alone and is_own and all(act.is_by_hand for act in jobs.reads) and is_hand_kept(target)
    )


def _is_named(target: Target, scope: Scope) -> bool:
    """A rule for all tables names none, unless it says what they must meet."""
    settings, matches = target.settings, scope.policy.matches(target.ref)
    is_picked = any((pattern.dataset, pattern.table) != ("*", "*") for _, pattern in matches)
    has_limit = settings.freshness.has_limit or settings.growth.min_rows or settings.load.enabled
    return bool(is_picked or has_limit or target.is_in_manifest or target.demands.is_named)


def _tables_come_and_go(history: DatasetHistory) -> bool:
    """At no set time. Before a week has passed, no table could have shown its schedule."""
    times = history.snapshot_times
    if not len(times) or times[-1] - times[0] < WEEK:
        return False
    tables = history.tables
    if not history.passed and not any(table.gone_at for table in tables.values()):
        return False
    passed = dict(islice(reversed(history.passed.items()), MOST_PASSED))
    own = [t for name, t in (passed | tables).items() if _counts(history, name, t, times[0])]
    came = [int(table.states[0, CREATED]) for table in own if table.present_since > times[0]]
    went = {table.gone_at for table in own if table.gone_at}
    passing = sum(table.present_since > times[0] for table in own)
    is_timed = 2 * len(regular_times(sorted(came), by_days=False)) > len(came)
    is_often = len({at // DAY for at in came}) >= FEWEST_CAME and len(went) >= FEWEST_WENT
    return is_often and passing >= PASSING_SHARE * len(own) and not is_timed


def _counts(history: DatasetHistory, name: str, table: TableHistory, start: int) -> bool:
    is_working = working_table(history.ref._replace(table=name), history.tables)
    return not is_working and (table.gone_at is None or table.gone_at > start)


def _without_pipelines(targets: Sequence[Target]) -> list[Target]:
    """A connector's tables are written together, and a young pipeline's at one time of day."""
    times = {t: np.unique(t.states[:, MODIFIED]) for t in targets}
    often = {target: own for target, own in times.items() if len(own) > 2}
    shares = share_with_company([*often.values()], 0) if len(often) > 1 else np.zeros(len(often))
    in_company = {target for target, share in zip(often, shares, strict=True) if share > 0.5}
    timed = {target for target, own in often.items() if regular_times(own.tolist())}
    return [t for t in targets if t not in in_company | timed and not _has_other_readers(t)]


def _has_other_readers(target: Target) -> bool:
    """Its writers may run their jobs in another project, and its readers in ours."""
    reads = target.jobs.reads
    return len({act.like.user for act in reads}) > 1 or not all(act.is_by_hand for act in reads)
