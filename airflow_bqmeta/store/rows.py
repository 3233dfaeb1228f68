"""Which rows a snapshot adds to the history."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from airflow_bqmeta.model.accounts import NO_ACCOUNT, Account
from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.history import REMEMBERED_STATES, DatasetHistory, TableHistory
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.schemas import Columns, SchemaRecord
from airflow_bqmeta.model.slices import Slices, SliceState, by_number, is_there
from airflow_bqmeta.model.snapshots import Family, Snapshot, TableState
from airflow_bqmeta.model.states import MODIFIED, NO_STATES, SEEN, SLICE
from airflow_bqmeta.model.time import DAY, from_seconds, to_seconds
from airflow_bqmeta.store.facts import ACCOUNT, BOOKMARK, OLDER_STATES, PARTITIONING, SCHEMA, VIEW

Row = dict[str, Any]

# Only a window of the history is read, so what must be known for longer is recorded again.
RENEWAL = 30 * DAY
ACCOUNT_RENEWAL = 7 * DAY  # a run goes through each snapshot that the stored account lacks


class Taker(NamedTuple):
    """Who takes a snapshot."""

    policy: str  # its name; empty for an import
    judged: Literal["all", "some", "none"]  # the checks


def needs_full_snapshot(history: DatasetHistory, now: datetime, calendar: Calendar) -> bool:
    """The local day's first read is recorded whole; later ones, only where they differ."""
    return history.gone or history.last_full < to_seconds(calendar.at(calendar.day_of(now)))


def changed_rows(
    before: DatasetHistory,
    after: DatasetHistory,
    snapshot: Snapshot,
    now: datetime,
    taker: Taker,
    *,
    full: bool,
) -> list[Row]:
    """The rows that take the stored history from `before` to `after`."""
    if snapshot.error:
        return list(stamped(snapshot, now, [_marker(snapshot, taker, full=full)]))
    rows: list[Row] = []
    seconds = to_seconds(now)
    renews = full and 0 < before.last_full // RENEWAL < seconds // RENEWAL
    for name, table in after.tables.items():
        old = before.tables.get(name)
        if table.gone_at is None:
            rows += _live_rows(name, old, table, snapshot, full=full)
            rows += _renewed(name, old, table, seconds) if renews else ()
            account = after.accounts.get(name)
            if account and _is_news(account, before.accounts.get(name, NO_ACCOUNT), renews=renews):
                rows.append(_fact(name, ACCOUNT + taker.policy, account.to_json()))
            if view := snapshot.views.get(name):
                rows.append(_fact(name, VIEW, view.to_json()))
        elif old and old.gone_at is None:
            rows.append({"kind": "gone", "table_id": name})
    for name, mark in snapshot.bookmarks.items():
        rows.append(_fact(name, BOOKMARK, mark.to_json() if mark else {}))
    is_marked = before.last_run == to_seconds(now) or taker.judged != "all"
    repeated = after.snapshot_times is before.snapshot_times and not full and is_marked
    if not rows and (repeated or (before.gone and snapshot.gone)):
        return []
    return list(stamped(snapshot, now, [_marker(snapshot, taker, full=full), *rows]))


def imported_rows(
    before: Snapshot, snapshot: Snapshot, now: datetime, *, full: bool
) -> Iterator[Row]:
    """Every table and shard of a snapshot, or only the tables that differ from `before`."""
    full = full or snapshot.families != before.families
    rows, there = [_marker(snapshot, Taker("", "none"), full=full)], dict(snapshot.live())
    gone = () if snapshot.error else (name for name, _ in before.live() if name not in there)
    rows += ({"kind": "gone", "table_id": name} for name in gone)
    new = {n: own for n, own in snapshot.tables.items() if full or own != before.tables.get(n)}
    rows += map(_table_row, new.values())
    for name, family in snapshot.families.items() if full else ():
        reading, earlier = family.reading(), before.families.get(name)
        assert reading.whole_from is not None
        dropped = (n for n in earlier.shards if n >= reading.whole_from) if earlier else ()
        states = dict.fromkeys(dropped, SliceState(0, 0, reading.table_modified)) | reading.states
        rows += [_family_row(name, family), *_slice_rows(name, family.period, states, family)]
    for name, own in snapshot.slices.items():
        if name not in snapshot.tables or not (name in new or own.states):
            continue  # no history keeps the partitions of a shard
        assert own.partitioning
        total = snapshot.tables[name].rows
        rows.append(
            _partitioning(name, Slices(own.partitioning, NO_STATES, own.table_modified, total))
        )
        rows += _slice_rows(name, own.partitioning.period, own.states)
    return stamped(snapshot, now, rows)


def schema_row(ref: TableRef, now: datetime, record: SchemaRecord, columns: Columns | None) -> Row:
    """With no columns, it says that the schema is still to be read."""
    detail: Row = {"digest": record.digest, "changes": record.changes}
    detail |= {"unread": True} if columns is None else {"columns": columns}
    row = _fact(ref.table, SCHEMA, detail)
    return next(stamped(Snapshot(ref.project, ref.dataset), now, [row]))


def _live_rows(
    name: str,
    old: TableHistory | None,
    new: TableHistory,
    snapshot: Snapshot,
    *,
    full: bool,
) -> Iterator[Row]:
    family, slices, earlier = snapshot.families.get(name), new.slices, old and old.slices
    restate = full or old is None or old.gone_at is not None or old.expires != new.expires
    yield from (_table_row(s) | {"kind": "inferred"} for s in snapshot.earlier.get(name, ()))
    if restate or (old and (new.states is not old.states or new.shard_count != old.shard_count)):
        # Only a listing shows the expiration time, so rows in between carry the last one known.
        expires = {"expiration_time": _time(from_seconds(new.expires))} if new.expires else {}
        yield (_family_row(name, family) if family else _table_row(snapshot.tables[name])) | expires
    if slices is not earlier and not family:
        yield _partitioning(name, slices)
    if slices:
        period = slices.partitioning.period
        known = len(earlier.states) if earlier and earlier.partitioning.period is period else 0
        changed = by_number(slices.states[known:])
        if family and restate:
            changed[family.newest_number] = family.reading().states[family.newest_number]
        yield from _slice_rows(name, period, changed, family)


def _is_news(account: Account, stored: Account, *, renews: bool) -> bool:
    """A habit can be worked out again from the window, so it waits for the next renewal."""

    def faults(own: Account) -> object:
        entries = [entry for entry in own.entries if not entry.is_habit]
        return own._replace(start=0, until=0, entries=tuple(entries), has_retention=False)

    if account is stored and not renews:
        return False
    is_due = renews or account.until - stored.until >= ACCOUNT_RENEWAL
    return faults(account) != faults(stored) or (is_due and not account.is_blank)


def _renewed(
    name: str, before: TableHistory | None, table: TableHistory, now: int
) -> Iterator[Row]:
    """Its old slices, and the states that show a slow schedule."""
    older = table.states[-REMEMBERED_STATES:]
    if not table.shard_count and len(older) > 1 and older[0, SEEN] < now - RENEWAL:
        yield _fact(name, OLDER_STATES, {"states": older[:-1, MODIFIED:SLICE].tolist()})
    if slices := table.slices:
        old = slices.latest[is_there(slices.latest) & (slices.latest[:, SEEN] < now - RENEWAL)]
        yield from _slice_rows(name, slices.partitioning.period, by_number(old))
        if before and before.slices is slices and not table.shard_count:  # else it is new
            yield _partitioning(name, slices)


def _partitioning(name: str, slices: Slices | None) -> Row:
    """With None, it says that the table is no longer partitioned."""
    read = {"modified": slices.table_modified, "rows": slices.total} if slices else {}
    return _fact(name, PARTITIONING, read | (slices.partitioning.to_json() if slices else {}))


def _slice_rows(
    name: str, period: Period, states: Mapping[int, SliceState], family: Family | None = None
) -> Iterator[Row]:
    """A shard that is there has all the columns of a table."""
    for number, (rows, size, modified, created) in states.items():
        if family and number in family.shards:
            figures = _table_row(family.shards[number])
        else:
            written = _time(from_seconds(modified))
            figures = {"last_modified_time": written, "row_count": rows, "size_bytes": size}
            figures |= {"creation_time": _time(from_seconds(created))} if created else {}
        yield figures | {"kind": "slice", "table_id": name, "slice_id": period.id(number)}


def _fact(name: str, fact: str, detail: Row) -> Row:
    return {"kind": "fact", "table_id": name, "fact": fact, "detail": detail}


def _marker(snapshot: Snapshot, taker: Taker, *, full: bool) -> Row:
    detail = taker._asdict()
    if snapshot.error:
        return {"kind": "unreadable", "detail": detail | {"problem": snapshot.error}}
    if snapshot.facts:
        detail["dataset"] = snapshot.facts._asdict()
    return {"kind": "gone" if snapshot.gone else "full" if full else "delta", "detail": detail}


def _table_row(state: TableState) -> Row:
    row = {
        "kind": "table",
        "table_id": state.table_id,
        "table_type": state.type,
        "creation_time": _time(state.created),
        "last_modified_time": _time(state.modified),
        "row_count": state.rows,
        "size_bytes": state.size,
    }
    if state.expires:
        row["expiration_time"] = _time(state.expires)
    if state.streaming_rows is not None:
        row["streaming_rows"] = state.streaming_rows
    if state.streaming_oldest:
        row["streaming_oldest_time"] = _time(state.streaming_oldest)
    return row


def _family_row(name: str, family: Family) -> Row:
    return _table_row(family.whole) | {"table_id": name, "shard_count": family.shard_count}


def stamped(snapshot: Snapshot, now: datetime, rows: Iterable[Row]) -> Iterator[Row]:
    stamp = {
        "snapshot_at": _time(now),
        "snapshot_id": hashlib.sha256(_time(now).encode()).hexdigest()[:16],
        "project_id": snapshot.project,
        "dataset_id": snapshot.dataset,
    }
    return (stamp | row for row in rows)


def _time(at: datetime) -> str:
    return at.astimezone(UTC).isoformat()
