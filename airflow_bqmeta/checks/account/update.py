"""Brings an account up to date with the snapshots that it does not have yet."""

from airflow_bqmeta.checks.account.books import Books
from airflow_bqmeta.checks.account.gaps import enter_gaps
from airflow_bqmeta.checks.account.outside import follow_outside
from airflow_bqmeta.checks.account.slices import follow_slices, write_off_expired
from airflow_bqmeta.checks.account.totals import follow_total
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.accounts import WHOLE_TABLE, Account
from airflow_bqmeta.model.findings import Cause
from airflow_bqmeta.model.states import INFERRED, MODIFIED, SEEN, States


def updated(account: Account, target: Target) -> Account:
    """What was entered stays as it was judged, wherever the window is by now."""
    assert target.history
    states, since = target.history.states, account.until
    slices = target.slices if target.slices and len(target.slices.states) else None
    until = int(max(states[-1, SEEN], slices.states[-1, SEEN] if slices else 0))
    if until <= since or (target.family and not slices):
        return account
    start = int(slices.states[0, SEEN] if slices else states[0, [SEEN, MODIFIED]].min())
    books = Books(
        account._replace(start=start) if account.is_blank else account,
        target.accepted,
        target.one_offs,
    )
    if slices:
        write_off_expired(books, slices, until)
        follow_slices(books, slices, since, target.snapshot_times)
        enter_gaps(books, slices, since, target.calendar)
        if not target.family:
            follow_outside(books, states, slices, since)
    else:
        follow_total(books, states, _first_new(states, since))
    if books.debts:  # it has become partitioned, or is so no more
        others = [d for d in books.debts.values() if (d.number == WHOLE_TABLE) == bool(slices)]
        books.write_off(others, until, Cause.NOT_REPAIRED)
    return books.closed(until)


def _first_new(states: States, since: int) -> int:
    """A state that is older than the window seems to be first seen where the window begins."""
    first = max(int(states[:, SEEN].searchsorted(since, "right")), 1)
    is_old = first < len(states) and states[first, MODIFIED] <= since
    return first + bool(is_old and states[first - 1, INFERRED])
