"""One check on one view, by the tables behind it.

A limit holds for each of them, except one that is written less often. The view also fails when
any of them fails its own check.
"""

from dataclasses import replace
from datetime import timedelta
from itertools import pairwise

from airflow_bqmeta.checks.lateness.due import LEAST_HISTORY, as_finding
from airflow_bqmeta.checks.lateness.limits import MAY_BE_EDIT, held_to
from airflow_bqmeta.checks.rows import if_empty_is_right
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.checks.together import is_late
from airflow_bqmeta.checks.views.behind import Behind, Gap, KnownTables, Served
from airflow_bqmeta.model.accounts import ENDING_STANDS
from airflow_bqmeta.model.findings import Cause, Finding, Grade, Status, gravest
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.time import from_seconds
from airflow_bqmeta.model.wording import count, listed
from airflow_bqmeta.policy.demands import Limits
from airflow_bqmeta.policy.scope import Scope

MISSED_DAY = timedelta(hours=36)  # between two loads of a table that has no load on some days
LOOKUP_AGE = timedelta(days=30)  # a table that is older at first sight is probably static
OFTEN = 0.2  # of the time


class Through:
    def __init__(
        self, view: Target, behind: Behind, check: str, known: KnownTables, scope: Scope
    ) -> None:
        self._view, self._behind, self._check = view, behind, check
        self._known, self._scope = known, scope
        self._limits = view.demands.limits or view.demands.view_limits or Limits()

    def finding(self, *, with_limits: bool) -> Finding:
        """What is surely wrong comes first, then what could not be seen."""
        view, behind = self._view, self._behind
        if gone := behind.with_gap(Gap.GONE):
            return broken(view, gone, self._check, self._scope)
        if view.demands.counts_rows:
            status = Status.UNKNOWN if view.demands.is_named else Status.SKIPPED
            return self._said(status, "is a view, so no metadata counts its rows or periods")
        failure = _gravest_of(self._of_tables(Status.FAIL), self._of_emptied())
        by_age = self.by_age() if with_limits else None
        oldest = self._of_oldest() if by_age else None
        gap = self._of_gaps()  # what was not seen may be the newest
        if gap and not any(own and own.is_sure_failure for own in (failure, oldest)):
            return gap
        worst = _gravest_of(failure, self._of_tables(Status.UNKNOWN), by_age)
        return worst or self._of_tables(Status.LEARNING) or self._of_sound_tables()

    def by_age(self) -> Finding | None:
        """None where nothing says how new it must be."""
        view, behind, times = self._view, self._behind, self._behind.times
        is_limited = view.demands.limits or view.demands.view_limits or view.demands.since
        if not (is_limited and times):
            return None
        newest = self._held_to(max(times.values()), is_newest=len(times) > 1)
        unread = [ref for ref, table in behind.tables.items() if table.live.error]
        if newest.status is Status.FAIL and (others := sorted({*behind.timeless, *unread})):
            newest = self._unsure(newest, f"whether {self._name(others[0])} is newer")
        watched = (t.watched for t in behind.tables.values() if len(t.loads) < 2)
        if newest.passes and any(0 <= span - LEAST_HISTORY < ENDING_STANDS for span in watched):
            newest.cause = Cause.NEW_LEVEL  # a table has turned out to be static; nothing recovered
        return _gravest_of(newest, self._of_oldest())

    def _of_oldest(self) -> Finding | None:
        """The failure of a table that the limit holds for, beside the newest."""
        view, behind = self._view, self._behind
        if view.demands.may_be_late or not view.has_history:  # a closer look follows a glance
            return None
        for ref, served in sorted(behind.times.items(), key=lambda item: item[1]):
            if not (finding := self._held_to(served)).is_problem:
                break
            if self._is_slower(ref):
                continue
            if len(behind.tables[ref].loads) < 2 and len(behind.times) > 1:
                finding.message += "; no history shows yet that it is usually written less often"
                if not view.demands.needs_evidence and view.now - served.at > LOOKUP_AGE:
                    return replace(finding, grade=Grade.UNUSUAL)
            return finding
        return None

    def _held_to(self, served: Served, *, is_newest: bool = False) -> Finding:
        view, table = self._view, self._behind.tables.get(served.ref)
        assert view.live
        state = view.live._replace(modified=served.at)
        verb = "refreshed" if served.is_refresh else "written"
        due = held_to(self._limits, view, state, served.at, verb)
        finding = as_finding(due, view, self._check)
        if served.ref != view.ref:
            which = "the newest table behind it is" if is_newest else "reads"
            finding.message = f"{which} {self._name(served.ref)}, {finding.message}"
        if table and table.written and table.written.may_be_edit and not finding.is_problem:
            finding.message += f"; {MAY_BE_EDIT}" * table.live.is_data_time_read
        if table and table.live.error and finding.status is Status.FAIL:
            return self._unsure(finding, "what its streaming buffer holds")
        return finding

    def _unsure(self, late: Finding, what: str) -> Finding:
        severity = self._view.demands.severity(self._check, Status.UNKNOWN)
        message = f"{late.message}; but nothing tells {what}"
        return replace(late, status=Status.UNKNOWN, severity=severity, cause=None, message=message)

    def _is_slower(self, ref: TableRef) -> bool:
        """Whether its history shows that it is written less often than the limit.

        The silence since its last load is no evidence of that, unless no load was ever seen.
        """
        view, table = self._view, self._behind.tables[ref]
        limits, since = self._limits, view.demands.since
        is_daily = limits.period_start or limits.is_awaited
        window = view.now - since if since and not is_daily else None
        span = min(filter(None, (limits.max_age, limits.warn_after, window)), default=MISSED_DAY)
        if len(table.loads) < 2:
            return table.watched >= max(span.total_seconds(), LEAST_HISTORY)
        days, loads = view.settings.freshness.days, map(from_seconds, table.loads)
        gaps = [view.calendar.age(before, after, days) for before, after in pairwise(loads)]
        longer = [gap for gap in gaps if gap > span]
        is_often = sum(longer, timedelta()) >= OFTEN * sum(gaps, timedelta())
        return is_often and len(longer) >= min(2, len(gaps))

    def _of_tables(self, status: Status) -> Finding | None:
        found = [
            finding
            for table in self._behind.tables.values()
            for finding in table.findings
            if (finding.check, finding.status) == (self._check, status)
            and not (self._view.demands.may_be_late and is_late(finding))
        ]
        if not found:
            return None
        worst = min(found, key=lambda finding: (not finding.is_sure, finding.ref))
        verdict = {Status.FAIL: "fails its own check", Status.UNKNOWN: "could not be checked"}
        message = f"reads {self._name(worst.ref)}, which {verdict.get(status, 'is still learning')}"
        finding = self._said(status, f"{message}: {worst.message}")
        if status is not Status.FAIL:
            return replace(finding, days_left=worst.days_left)
        return replace(
            finding,
            observed=worst.observed,
            expected=worst.expected,
            cause=worst.cause if worst.cause is Cause.STALLED else None,
            context={"upstream": worst.table} if self._scope.may_name(worst.ref) else None,
            grade=worst.grade,
            progress=worst.progress,
        )

    def _of_emptied(self) -> Finding | None:
        tables, demands = self._behind.tables, self._view.demands
        if all(floor.is_stated for floor in demands.floors):
            return None
        empty = [ref for ref, table in tables.items() if table.was_emptied]
        has_rows = self._behind.timeless or any(t.live.total_rows for t in tables.values())
        if not empty and demands.is_named and not (has_rows or self._of_gaps()):
            empty = list(tables)
        if not empty:
            return None
        message = f"reads {self._name(min(empty))}, which is empty; {if_empty_is_right(self._view)}"
        return replace(self._said(Status.FAIL, message), cause=Cause.EMPTY)

    def _of_gaps(self) -> Finding | None:
        behind, scope = self._behind, self._scope
        for ref, problem in behind.problems.items():
            own = "" if ref == self._view.ref else f"reads {self._name(ref)}, which "
            return self._said(Status.UNKNOWN, own + scope.without_excluded(problem))
        for ref in behind.with_gap(Gap.UNREADABLE):
            error = scope.without_excluded(self._known.error_of(ref) or "")
            return self._said(Status.UNKNOWN, f"reads {self._name(ref)}, which {error}")
        for ref in behind.with_gap(Gap.UNSEEN, Gap.UNJUDGED):
            # A live run has asked for each. A backtest or a page has only the history.
            status = Status.UNKNOWN if ref in self._known.asked else Status.SKIPPED
            return self._said(status, f"reads {self._name(ref)}, which is not watched")
        if not behind.tables:
            what = (
                ", ".join(map(self._name, sorted(behind.timeless)[:3]))
                or "no table that can be seen"
            )
            status = (
                Status.UNKNOWN if self._view.demands.is_named or behind.timeless else Status.SKIPPED
            )
            return self._said(status, f"reads {what}, so no metadata tells how new its data is")
        return None

    def _of_sound_tables(self) -> Finding:
        tables = self._behind.tables.values()
        own = [f for table in tables for f in table.findings if f.check == self._check and f.passes]
        if passed := sum(finding.could_fail for finding in own):
            return self._said(Status.OK, f"{count(passed, 'table')} behind it passed this check")
        if own:
            message = "no table behind it could fail this check"
            return replace(self._said(Status.SKIPPED, message), could_fail=False)
        return self._said(Status.SKIPPED, "this check judges no table behind it")

    def _said(self, status: Status, message: str) -> Finding:
        return self._view.finding(self._check, status, message)

    def _name(self, ref: TableRef) -> str:
        return self._scope.name_from(self._view.ref, ref)


def _gravest_of(*found: Finding | None) -> Finding | None:
    return gravest(filter(None, found)) if any(found) else None


def broken(view: Target, gone: list[TableRef], check: str, scope: Scope) -> Finding:
    names = listed([scope.name_from(view.ref, ref) for ref in gone])
    message = f"reads {names}, which {'is' if len(gone) == 1 else 'are'} not there"
    return view.finding(
        check, Status.FAIL, f"{message}, so queries on it fail", {"tables_gone": len(gone)}
    )
