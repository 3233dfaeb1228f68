"""The time-travel statement that would recover what a table has lost. We never run it.

It makes only clones and copies. They keep policy tags and row policies, which a query's result
would lose.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from airflow_bqmeta.checks.growth.damage import standing
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.accounts import OUTSIDE_SLICES, Move
from airflow_bqmeta.model.findings import Cause, Finding, Status
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.shards import is_family, shard_name, stem_of
from airflow_bqmeta.model.slices import is_there
from airflow_bqmeta.model.states import ROWS, SIZE, SLICE
from airflow_bqmeta.model.time import to_seconds

DEFAULT_TIME_TRAVEL = timedelta(days=7)  # also the longest; a dataset can set as little as two
PREFIX = "recovered_"  # first, or a wildcard such as `events_*` would read the copy too

# By the moment when they were last good: the numbers of slices, or None for the table.
Lost = dict[datetime, list[int | None]]


def with_recovery(finding: Finding, target: Target) -> Finding:
    is_damage = finding.cause in (Cause.TRUNCATED, Cause.DOUBLED, Cause.GONE)
    if finding.loss and is_damage and finding.status is Status.FAIL and _can_be_copied(target):
        lost = _lost(finding, target)
        kept = {at: lost[at] for at in sorted(lost) if at + DEFAULT_TIME_TRAVEL > target.now}
        write = _shard_lines if is_family(target.ref.table) else _table_lines
        _set(finding, write(target, kept), [at + DEFAULT_TIME_TRAVEL for at in kept])
    return finding


def _can_be_copied(target: Target) -> bool:
    name, last = target.ref.table, target.states[-1]
    if not target.live and last[ROWS] and not last[SIZE]:
        return False  # it was an Iceberg table, whose files BigQuery does not keep
    if is_family(name) and PREFIX.startswith(stem_of(name)):
        return False  # its wildcard, such as `*`, would read the copy
    # A history file can hold any name.
    return not (target.skip_reason or re.search(r"[`\\\x00-\x1f]", str(target.ref)))


def _lost(finding: Finding, target: Target) -> Lost:
    """Slices that were lost at different times are each needed as they were just before."""
    assert finding.loss
    lost: Lost = defaultdict(list)
    debts = standing(target) if target.live and target.history else []
    at = finding.loss.last_good
    for debt in debts if finding.slices else ():
        before = target.snapshot_before(debt.first_seen)
        if before and debt.is_of_slice and debt.move is not Move.GAP:
            lost[before].append(debt.number)
    if finding.loss.slice_id:
        return lost
    if not is_family(target.ref.table):
        lost[at].append(None)
    elif not target.live:
        lost |= {at: shards} if (shards := _every_shard(target)) else {}
    elif target.family and target.live.created <= at:  # or else that shard was never good
        is_unknown = any(debt.number == OUTSIDE_SLICES for debt in debts)
        lost |= {} if is_unknown else {at: [*lost[at], target.family.newest_number]}
    return lost


def _every_shard(target: Target) -> list[int | None]:
    """None of them, unless all are known."""
    history = target.history
    if not (history and history.slices):
        return []
    shards = history.slices.latest[is_there(history.slices.latest), SLICE].tolist()
    return shards if len(shards) >= history.shard_count else []


def _table_lines(target: Target, lost: Lost) -> list[str]:
    """All of the table, since a partition that was deleted cannot be copied alone."""
    ref, lines = target.ref, []
    # SQL cannot name a table that was dropped, even if one of its name is there again.
    is_sql = all(target.live and target.live.created <= at for at in lost)
    for place, (at, numbers) in enumerate(lost.items(), 1):
        name = f"{PREFIX}{ref.table}{f'_{place}' if place > 1 else ''}"
        line = _clone(ref, name, at) if is_sql else _copy(ref, name, at)
        if len(lost) > 1:
            ids = [target.period.id(number) for number in numbers if number is not None]
            which = " to ".join(dict.fromkeys(ids[:1] + ids[-1:])) or "the other rows"
            line += f"; {'--' if is_sql else '#'} for {which}"
        lines.append(line)
    return lines


def _shard_lines(target: Target, lost: Lost) -> list[str]:
    family, lines = target.ref, []
    stem = family._replace(table=stem_of(family.table))
    for at, numbers in lost.items():
        names = dict.fromkeys(shard_name(family.table, n) for n in numbers if n is not None)
        dates = [shlex.quote(name.removeprefix(stem.table)) for name in names]
        each = '"$d"' if dates[0].startswith("'") else "$d"  # a space may follow the date
        command = _copy(stem, PREFIX + stem.table, at, each if dates[1:] else dates[0])
        lines.append(f"for d in {' '.join(dates)}; do {command}; done" if dates[1:] else command)
    return lines


def _clone(ref: TableRef, name: str, at: datetime) -> str:
    return (
        f"CREATE TABLE `{ref._replace(table=name)}` CLONE `{ref}` "
        f"FOR SYSTEM_TIME AS OF TIMESTAMP '{at.astimezone(UTC):%Y-%m-%d %H:%M:%S}+00'"
    )


def _copy(ref: TableRef, name: str, at: datetime, ending: str = "") -> str:
    """`ending` follows both names, and is left for the shell to read."""
    source, copy = (shlex.quote(f"{ref.project}:{ref.dataset}.{own}") for own in (ref.table, name))
    return f"bq cp {source}{ending}@{to_seconds(at) * 1000} {copy}{ending}"


def dataset_recovery(
    ref: TableRef, location: str | None, findings: Iterable[Finding]
) -> dict[str, str] | None:
    """Without the location, BigQuery looks in US. The first release did not record it."""
    ends = ((f.loss.last_good + DEFAULT_TIME_TRAVEL, f.at) for f in findings if f.loss)
    until = max((end for end, now in ends if end > now), default=None)
    statement = f"UNDROP SCHEMA `{ref.project}.{ref.dataset}`"
    if location and re.fullmatch(r"[\w-]+", location):
        statement += f" OPTIONS (location = '{location}')"
    return {"statement": statement, "until": until.isoformat()} if until else None


def shorten(finding: Finding, time_travel: timedelta) -> None:
    """Fit the recovery statement to a dataset that keeps less of its past, or none."""
    recovery: Json = (finding.context or {})["recovery"]
    ends = map(datetime.fromisoformat, recovery.get("each_until", [recovery["until"]]))
    sooner = [end - (DEFAULT_TIME_TRAVEL - time_travel) for end in ends]
    lapsed = sum(end <= finding.at for end in sooner)
    _set(finding, recovery["statement"].split("\n")[lapsed:], sooner[lapsed:])


def _set(finding: Finding, lines: Sequence[str], ends: Sequence[datetime]) -> None:
    """Each line has its own end, and the first ends first."""
    context: dict[str, Any] = {k: v for k, v in (finding.context or {}).items() if k != "recovery"}
    if times := [end.isoformat() for end in ends]:
        each = {"each_until": times} if times[1:] else {}
        context["recovery"] = {"statement": "\n".join(lines), "until": times[0], **each}
    finding.context = context or None
