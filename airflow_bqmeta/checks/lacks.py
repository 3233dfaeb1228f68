"""Only evidence ends a failure. Each keeps what it lacks, until that has come or is accepted.

The checks judge by a window of history. Once a fault fills the window, they see nothing wrong.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

import numpy as np

from airflow_bqmeta.checks.growth.check import left_to_freshness
from airflow_bqmeta.checks.growth.damage import all_in_words, owed_by, standing
from airflow_bqmeta.checks.growth.learned import LearnedGrowth
from airflow_bqmeta.checks.learning.stats import Flags
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.accounts import ENDING_STANDS
from airflow_bqmeta.model.findings import FRESHNESS, GROWTH, Cause, Finding, Lack, Need, Status
from airflow_bqmeta.model.history import HISTORY_DAYS
from airflow_bqmeta.model.states import MODIFIED, ROWS, SEEN, SLICE
from airflow_bqmeta.model.time import DAY, from_seconds
from airflow_bqmeta.model.wording import about, duration

FADES = 45 * DAY  # a younger failure that passes has a reason, such as a changed rule
NEAR_LEVEL = 3  # as a factor

_NO_DATA = (Need.WRITE, Need.NEW_ROWS)
_PASSING = (Status.OK, Status.LEARNING)


def hold_open(
    target: Target, findings: list[Finding], known: Sequence[Lack], failures: Sequence[Finding]
) -> tuple[Lack, ...]:
    """Corrects the findings that pass with no evidence. Gives what the table still lacks."""
    if not (known or failures or target.account.debts or target.account.written_off):
        return ()
    lacks = {_slot(lack): lack for lack in known if lack.since > target.last_accepted}
    for slot, lack in list(lacks.items()):
        if left := _still_lacking(lack, target, findings):
            lacks[slot] = left
        else:
            del lacks[slot]
    failing = {finding.check for finding in findings if finding.status is Status.FAIL}
    for lack in (new for f in failures if f.check in failing for new in _lacks_of(f, target)):
        old = lacks.get(_slot(lack))
        lacks[_slot(lack)] = _joined(old, lack) if old and not old.passed_at else lack
    if target.account.debts or target.account.written_off:
        findings[:] = (_with_old_debts(finding, target) for finding in findings)
    return tuple(lacks.values())


def _lacks_of(finding: Finding, target: Target) -> Iterator[Lack]:
    yield from finding.lacks
    now = target.seconds
    if finding.cause is Cause.STALLED and finding.progress and _learns_lateness(target):
        is_edited = finding.progress[0] + 60 < min(target.loads[-1, MODIFIED], now)
        yield Lack(Need.NEW_ROWS if is_edited else Need.WRITE, now, is_late=True)


def _slot(lack: Lack) -> Need:
    return Need.WRITE if lack.need in _NO_DATA else lack.need


def _joined(old: Lack, new: Lack) -> Lack:
    if old.need in _NO_DATA:
        return old._replace(need=max(old.need, new.need), is_late=new.is_late or old.is_late)
    is_worse = old.need is Need.ROWS_BACK and abs(new.amount) > 1.5 * abs(old.amount)
    return old._replace(amount=new.amount) if is_worse else old


def _learns_lateness(target: Target) -> bool:
    demands = target.demands
    is_stated = demands.limits and demands.limits.replace_schedule
    return bool(demands.late_check and not (is_stated or demands.leaves_lateness))


def _still_lacking(lack: Lack, target: Target, findings: list[Finding]) -> Lack | None:
    check = target.demands.late_check if lack.is_late else GROWTH
    place = next((n for n, finding in enumerate(findings) if finding.check == check), None)
    if lack.need in _NO_DATA and _data_came(lack, target):
        if place is not None and findings[place].status is Status.LEARNING:  # after a long stop
            findings[place] = replace(findings[place], status=Status.OK, days_left=0)
        return None
    is_judged = _learns_lateness(target) if lack.is_late else target.demands.learns_loads
    if place is None or not is_judged:
        return lack
    rule = {Need.ROWS_BACK: _until_made_up, Need.LOAD_SIZE: _until_back, Need.WIDTH: _until_back}
    judged = findings[place]
    findings[place], left = rule.get(lack.need, _until_data)(lack, judged, target)
    if check != GROWTH and findings[place] is not judged and not standing(target):
        findings[:] = (left_to_freshness(target, f) if f.check == GROWTH else f for f in findings)
    return left


def _data_came(lack: Lack, target: Target) -> bool:
    loads = target.loads
    is_new = loads[:, MODIFIED] > lack.since
    is_new &= ~_are_losses(target)
    if lack.need is Need.NEW_ROWS:
        is_new &= np.append(False, np.diff(loads[:, ROWS : SLICE + 1], axis=0).any(axis=1))
        is_new &= loads[:, ROWS] > 0
    return bool(is_new.any())


def _are_losses(target: Target) -> Flags:
    """The writes that took rows away against the table's habits. None of them was its load."""
    times = [entry.seen for entry in target.account.entries if entry.is_fault]
    rows, slices, seen = target.loads[:, [ROWS, SLICE, SEEN]].T
    is_fall: Flags = np.append(False, (np.diff(rows) < 0) & (np.diff(slices) == 0))
    return is_fall & np.isin(seen, times)


def _until_data(lack: Lack, finding: Finding, target: Target) -> tuple[Finding, Lack | None]:
    if finding.status not in _PASSING:
        return finding, lack
    age = target.seconds - lack.since
    has_lost = (target.loads[_are_losses(target), MODIFIED] > lack.since).any()
    if age < FADES and not has_lost:
        return finding, None
    what = "a write" if lack.need is Need.WRITE and not has_lost else "new rows"
    message = (
        f"has been waiting for {what} since {target.moment(from_seconds(lack.since))}, "
        f"{duration(timedelta(seconds=age))} ago"
    )
    return _failing(finding, target, message, Cause.STALLED if lack.is_late else Cause.EMPTY), lack


def _until_made_up(lack: Lack, finding: Finding, target: Target) -> tuple[Finding, Lack | None]:
    """A load that was only short or large may have been a quiet or a busy day."""
    now, learned = target.seconds, finding.baseline
    if finding.status not in _PASSING or not isinstance(learned, LearnedGrowth):
        return finding, lack
    if 0 < lack.passed_at < min(now - ENDING_STANDS, target.last_run or now):
        return finding, None
    if not (wrong := learned.still_wrong(target, lack)):
        return finding, None
    if finding.cause is None:
        message = f"is loading normally again; {wrong}"
        finding = replace(finding, status=Status.OK, message=message, cause=Cause.NOT_REPAIRED)
    return finding, lack._replace(passed_at=lack.passed_at or now)


def _until_back(lack: Lack, finding: Finding, target: Target) -> tuple[Finding, Lack | None]:
    """A tenfold change never becomes normal by itself, and the way back is no fault."""
    now, learned = target.seconds, finding.baseline
    level = learned.level(target, lack.need) if isinstance(learned, LearnedGrowth) else None
    if not level or finding.status is Status.SKIPPED:
        return finding, lack
    is_faded, is_back = now - lack.since >= FADES, 1 / NEAR_LEVEL < level / lack.amount < NEAR_LEVEL
    what = "rows in a load" if lack.need is Need.LOAD_SIZE else "bytes in a row"
    if is_back and is_faded and finding.status is Status.FAIL and not finding.loss:
        lack = lack._replace(passed_at=lack.passed_at or now)
        passing = replace(finding, status=Status.OK, cause=None, can_accept=False, slices=())
        passing.message = f"is back at about {about(level)} {what}"
        return passing, lack if now - lack.passed_at < HISTORY_DAYS * DAY else None
    if is_back or lack.passed_at or (not is_faded and not finding.is_sure_failure):
        return finding, lack if lack.passed_at and finding.is_problem else None
    if finding.is_sure_failure:
        return finding, lack
    message = (
        f"still has about {about(level)} {what}; it had about {about(lack.amount)} before "
        f"{target.moment(from_seconds(lack.since))}"
    )
    cause = Cause.SHORT if level < lack.amount else Cause.EXCESS
    return _failing(finding, target, message, cause), lack


def _failing(passing: Finding, target: Target, message: str, cause: Cause) -> Finding:
    finding = target.finding(passing.check, Status.FAIL, message, passing.observed, None, cause)
    finding.baseline, finding.can_accept = passing.baseline, True
    return finding


def _with_old_debts(finding: Finding, target: Target) -> Finding:
    """While rows are still wrong, nothing has recovered."""
    if finding.check not in (GROWTH, FRESHNESS) or finding.status not in _PASSING:
        return finding
    if finding.check == GROWTH and not (target.demands.judges_loads and finding.baseline):
        return finding
    now, account = target.seconds, target.account
    lately = min(now - ENDING_STANDS, target.last_run or now)
    debts = [debt for debt in owed_by(target) if debt.is_sure or finding.check == GROWTH]
    if debts and target.demands.learns_loads:
        if finding.check == FRESHNESS:
            message = f"{finding.message}; but its earlier damage is not repaired"
            return replace(finding, message=message, cause=Cause.NOT_REPAIRED)
        message = f"{finding.message}; but {all_in_words(debts, target)}, and that is not repaired"
        return replace(finding, status=Status.OK, message=message, cause=Cause.NOT_REPAIRED)
    if finding.check != GROWTH or finding.cause:
        return finding
    if account.debts and target.last_accepted >= lately:
        return replace(finding, cause=Cause.NEW_LEVEL)
    if account.written_off and account.written_off[0] >= lately:
        why = account.written_off[1]
        said = "it does so by habit" if why is Cause.NEW_LEVEL else "it no longer keeps those rows"
        return replace(finding, message=f"{finding.message}; as for the damage, {said}", cause=why)
    return finding
