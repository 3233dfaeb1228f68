"""The one path to a finding, for the monitor, gates, sensors, the backtest and the pages.

`evaluate` reads nothing. With its findings it gives the reads that would settle those in doubt.
A caller that can reach BigQuery fetches these, and calls it again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from itertools import groupby
from typing import NamedTuple

from airflow_bqmeta.checks.expiry import judge_expiry
from airflow_bqmeta.checks.following.check import settle_in_order
from airflow_bqmeta.checks.following.sources import Sources
from airflow_bqmeta.checks.growth.check import judge_growth
from airflow_bqmeta.checks.inputs import judge_inputs
from airflow_bqmeta.checks.lacks import hold_open
from airflow_bqmeta.checks.lateness.due import judge_lateness
from airflow_bqmeta.checks.lateness.last_write import last_write
from airflow_bqmeta.checks.load import judge_loads
from airflow_bqmeta.checks.one_slice import judge_slices
from airflow_bqmeta.checks.origins import prepare_for_grouping
from airflow_bqmeta.checks.presence import judge_presence
from airflow_bqmeta.checks.recovery import with_recovery
from airflow_bqmeta.checks.rows import judge_rows
from airflow_bqmeta.checks.schema import judge_schemas
from airflow_bqmeta.checks.targets import Batch, Judged, Target
from airflow_bqmeta.checks.together import is_late, is_on_time
from airflow_bqmeta.checks.twins import hand_over
from airflow_bqmeta.checks.writers.naming import with_writer
from airflow_bqmeta.checks.writers.scratch import spared
from airflow_bqmeta.model.accounts import Account
from airflow_bqmeta.model.findings import (
    FRESHNESS,
    GROWTH,
    PRESENCE,
    VIEW_CHECK,
    Cause,
    Finding,
    Status,
    gravest,
)
from airflow_bqmeta.model.job_log import JobLog
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.snapshots import TABLE, VIEW
from airflow_bqmeta.policy.scope import Scope

_ADVICE = {
    VIEW: "its definition is not known here, so name the tables behind it",
    "EXTERNAL": "to watch a Google Sheet or files, load them into a table and name that",
}
_REMEDIES = {FRESHNESS: "`max_age` or `by`", GROWTH: "`min_rows` or `since`"}
# Only `tables.get` shows the streaming buffer, and today's expiration time.
_IN_DOUBT = (Cause.STALLED, Cause.EMPTY, Cause.SHORT, Cause.TRUNCATED, Cause.EXPIRING)


def judge_skipped(batch: Batch) -> Judged:
    """A table that is named in full, but cannot be judged, gets one `unknown` finding."""
    for target in (t for t in batch.targets if t.is_asked and t.skip_reason):
        demands, live, why = target.demands, target.live, target.skip_reason or ""
        is_known_view = target.is_view and target.history and target.history.view
        checks = [check for check in (FRESHNESS, GROWTH) if check in demands.checks]
        is_needed = demands.is_named and not demands.is_only_declared  # `doctor` says that
        for check in checks if live and (target.has_history or demands.limits) else ():
            assert live
            if is_known_view and check not in demands.through:
                message = "is a view; only a gate, `by`, `max_age` or `warn_after` looks through it"
                yield target, target.finding(check, Status.SKIPPED, message)
            elif not is_known_view and is_needed and live.type != TABLE and check == checks[0]:
                advice = _ADVICE.get(live.type, "name a table instead")
                yield target, target.finding(check, Status.UNKNOWN, f"{why}; {advice}")
            elif not is_known_view:
                yield target, target.finding(check, Status.SKIPPED, why)


# Where several give a table a finding under one check's name, the gravest stands.
CHECKS = (
    judge_expiry,
    judge_lateness,
    judge_growth,
    judge_skipped,
    judge_inputs,
    judge_loads,
    judge_presence,
    judge_schemas,
    judge_rows,
    judge_slices,
)


Accounts = dict[TableRef, Account]


class Read(Enum):
    """What can be fetched to settle a finding that is in doubt."""

    TABLE = auto()  # `tables.get`
    LAST_WRITE = auto()  # PARTITIONS, where an edit of labels does not count as a write


class Doubt(NamedTuple):
    read: Read
    target: Target


class Evaluation(NamedTuple):
    findings: dict[Target, list[Finding]]  # has every target that was asked about
    doubts: list[Doubt]

    def updated(self, later: Evaluation, datasets: Collection[TableRef]) -> Evaluation:
        """With a later evaluation of some datasets in place of what this one says of them."""
        kept = {t: own for t, own in self.findings.items() if TableRef(*t.ref[:2]) not in datasets}
        doubts = [doubt for doubt in self.doubts if doubt.target in kept]
        return Evaluation(kept | later.findings, doubts + later.doubts)


def evaluate(
    targets: Sequence[Target],
    scope: Scope,
    jobs: JobLog | None = None,
    earlier: Accounts | None = None,
    sources: Sources | None = None,
) -> Evaluation:
    """A backtest gives its targets in the order of time, and `earlier` passes between them.

    `sources` has the inputs that were judged before, and gains those of these targets.
    """
    hand_over(targets)
    batch, doubts = Batch(targets, scope, jobs), list[Doubt]()
    failures: dict[Target, list[Finding]] = defaultdict(list)
    found: dict[Target, list[Finding]] = {target: [] for target in targets if target.is_asked}
    for judge in CHECKS:
        for target, finding in judge(batch):
            if finding and finding.status is Status.FAIL:
                finding = finding if judge is judge_loads else _doubted(finding, target, doubts)
                if finding.status is Status.FAIL:
                    failures[target].append(with_writer(with_recovery(finding, target), target))
            if finding:
                add(found[target], finding)

    def finish(target: Target, own: list[Finding]) -> None:
        if target.shows_data and target.has_history:
            left = hold_open(target, own, target.account.lacks, failures.get(target, ()))
            if left != target.account.lacks:
                target.account = target.account._replace(lacks=left)
        own[:] = spared(own, target)
        prepare_for_grouping(own, target, batch)
        if target.shows_data:
            doubts.extend(_demand_evidence(target, own))
        _skip_what_could_not_fail(own)

    for moment in _moments(found, earlier):
        settle_in_order(moment, sources or Sources(scope.policy), finish)
    return Evaluation(found, _that_matter(doubts, found))


def _that_matter(doubts: list[Doubt], found: dict[Target, list[Finding]]) -> list[Doubt]:
    """Where one table is enough and one is on time, the late ones need no closer look."""
    if any(t.demands.may_be_late and any(map(is_on_time, own)) for t, own in found.items()):
        return [doubt for doubt in doubts if not any(map(is_late, found[doubt.target]))]
    return doubts


def _demand_evidence(target: Target, findings: list[Finding]) -> list[Doubt]:
    for finding in list(
        lack_of_evidence(target, findings) if target.demands.needs_evidence else ()
    ):
        add(findings, finding)
    return [Doubt(Read.LAST_WRITE, target)] if _rests_on_modified_time(target, findings) else []


def _moments(
    found: dict[Target, list[Finding]], earlier: Accounts | None
) -> Iterator[dict[Target, list[Finding]]]:
    """In a backtest, each goes on from what judging added to the accounts of the one before."""
    if earlier is None:
        yield found
        return
    for _, items in groupby(found.items(), lambda item: item[0].timestamp):
        moment = dict(items)
        for target in moment:
            before = earlier.get(target.ref)
            if before and (before.lacks or before.mismatch):
                account = target.account
                target.account = account._replace(lacks=before.lacks, mismatch=before.mismatch)
        yield moment
        earlier.update((t.ref, t.account) for t in moment if t.shows_data and t.has_history)


def _skip_what_could_not_fail(findings: list[Finding]) -> None:
    """It comes last, since a lack may turn what passed into a failure."""
    for finding in findings:
        if not finding.could_fail and finding.status is Status.OK:
            finding.status = Status.SKIPPED


def add(findings: list[Finding], new: Finding) -> None:
    for place, known in enumerate(findings):
        if known.check == new.check:
            findings[place] = gravest((known, new))
            findings[place].baseline = new.baseline or known.baseline
            return
    findings.append(new)


def lack_of_evidence(target: Target, findings: Sequence[Finding]) -> Iterator[Finding]:
    """With no history at all, a table that is still learning passes only by a limit."""
    demands = target.demands
    # Rows say nothing of freshness, and no limit says anything of a schema.
    has_floor = demands.counts_rows and GROWTH in demands.checks
    has_limit = (has_floor or demands.since) and not demands.checks.isdisjoint(_REMEDIES)
    of_data = (f.status for f in findings if f.check not in (PRESENCE, VIEW_CHECK))
    is_judged = not {Status.OK, Status.FAIL}.isdisjoint(of_data)
    is_unrecorded = target.has_history and not target.is_recorded
    if has_limit or demands.slice or is_judged or not (demands.needs_evidence and is_unrecorded):
        return
    for check in (finding.check for finding in findings if finding.status is Status.LEARNING):
        remedy = _REMEDIES.get(check)
        if check == FRESHNESS and target.settings.freshness.has_limit:
            remedy = "`require_change=False`"
        message = (
            "has no history to judge it by; record one with the monitoring DAG or `bqmeta "
            "snapshot` and give the gate the same `config`"
        )
        yield target.finding(
            check, Status.UNKNOWN, message + (f", or give {remedy}" * bool(remedy))
        )


def _doubted(finding: Finding, target: Target, doubts: list[Doubt]) -> Finding:
    """A failure that `tables.get` may refute joins `doubts`, or is unknown if that read failed."""
    if finding.cause not in _IN_DOUBT or not target.live or target.live.confirmed:
        return finding
    if not (error := target.live.error):
        doubts.append(Doubt(Read.TABLE, target))
        return finding
    message = f"{finding.message}; but its streaming buffer could not be read: {error}"
    severity = target.demands.severity(finding.check, Status.UNKNOWN)
    return replace(finding, status=Status.UNKNOWN, severity=severity, cause=None, message=message)


def _rests_on_modified_time(target: Target, findings: list[Finding]) -> bool:
    """Whether it passes by what may be an edit, or misses a limit by what may be an update."""
    demands = target.demands
    if not (demands.needs_sure_write or demands.limits or demands.since):
        return False
    if any(map(is_late, findings)):
        write = last_write(target)
        return not (write.is_sure or write.may_be_edit)
    passes = all(finding.status is not Status.FAIL for finding in findings)
    return passes and demands.needs_sure_write and last_write(target).may_be_edit
