"""The time-travel statement that would recover a table's last good state. We never run it."""

import re
import shlex
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta

from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.findings import Cause, Finding, Status
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.shards import is_family, shard_name
from airflow_bqmeta.model.slices import INGESTION_TIME
from airflow_bqmeta.model.time import to_seconds

DEFAULT_TIME_TRAVEL = timedelta(days=7)  # also the longest; a dataset can set as little as two


def with_recovery(finding: Finding, target: Target) -> Finding:
    if finding.loss and (recovery := _recovery_of(target, finding)):
        finding.context = {**(finding.context or {}), "recovery": recovery}
    return finding


def _recovery_of(target: Target, finding: Finding) -> dict[str, str] | None:
    """For a table that was truncated, doubled or dropped, while BigQuery still has its past."""
    lost = finding.cause in (Cause.TRUNCATED, Cause.DOUBLED, Cause.GONE)
    if not (lost and finding.loss and finding.status is Status.FAIL) or target.skip_reason:
        return None
    (at, partition), ref, live = finding.loss, target.ref, target.live
    if at + DEFAULT_TIME_TRAVEL <= target.now:
        return None
    if partition and not target.family:
        return _of_partition(target, partition, at)
    if target.family and (dated := Period.of_id(partition or "")):
        number = dated[0].number(dated[1])
        ref = ref._replace(table=shard_name(ref.table, number))
        live = target.family.shards.get(number)
    elif live and target.family:
        if live.created > at:
            return None  # this shard was never good
        ref = ref._replace(table=live.table_id)
    elif is_family(ref.table):
        return None
    copy = ref._replace(table=f"{ref.table}_recovered")
    if live and live.created <= at:
        statement = (
            f"CREATE TABLE `{copy}` CLONE `{ref}` "
            f"FOR SYSTEM_TIME AS OF TIMESTAMP '{at.astimezone(UTC):%Y-%m-%d %H:%M:%S}+00'"
        )
    else:  # SQL cannot name a table that was dropped, even if one of its name is there again
        source = f"{_for_bq(ref)}@{to_seconds(at) * 1000}"
        statement = shlex.join(["bq", "cp", source, _for_bq(copy)])
    return {"statement": statement, "until": (at + DEFAULT_TIME_TRAVEL).isoformat()}


def _of_partition(target: Target, partition: str, at: datetime) -> dict[str, str] | None:
    """A history file does not tell the column. Nor can SQL look into a table since dropped."""
    column, found = target.slices and target.slices.partitioning.column, Period.of_id(partition)
    if not (column and found and target.live and target.live.created <= at):
        return None
    period, number = found[0], found[0].number(found[1])
    shape = "%Y-%m-%d %H:%M:%S" if period is Period.HOUR else "%Y-%m-%d"
    if target.slices and target.slices.partitioning.is_utc:  # or the project's zone would apply
        shape = "%Y-%m-%d %H:%M:%S+00"
    start, end = (f"{period.start(n):{shape}}" for n in (number, number + 1))
    name = column if column == INGESTION_TIME else f"`{column}`"
    statement = (
        f"CREATE TABLE `{target.ref}_{partition}_recovered` AS SELECT * FROM `{target.ref}` "
        f"FOR SYSTEM_TIME AS OF TIMESTAMP '{at.astimezone(UTC):%Y-%m-%d %H:%M:%S}+00' "
        f"WHERE {name} >= '{start}' AND {name} < '{end}'"
    )
    return {"statement": statement, "until": (at + DEFAULT_TIME_TRAVEL).isoformat()}


def dataset_recovery(
    ref: TableRef, location: str | None, findings: Iterable[Finding]
) -> dict[str, str] | None:
    """Without the location, BigQuery looks in US. The first release did not record it."""
    known = filter(None, ((finding.context or {}).get("recovery") for finding in findings))
    untils = [recovery["until"] for recovery in known]
    statement = f"UNDROP SCHEMA `{ref.project}.{ref.dataset}`"
    if location and re.fullmatch(r"[\w-]+", location):
        statement += f" OPTIONS (location = '{location}')"
    return {"statement": statement, "until": min(untils)} if untils else None


def shorten(finding: Finding, time_travel: timedelta) -> None:
    """Fit the recovery statement to a dataset that keeps less of its past than the default."""
    context = dict(finding.context or {})
    recovery: Mapping[str, str] = context.pop("recovery")
    until = datetime.fromisoformat(recovery["until"]) - (DEFAULT_TIME_TRAVEL - time_travel)
    if until > finding.at:
        context["recovery"] = {**recovery, "until": until.isoformat()}
    finding.context = context or None


def _for_bq(ref: TableRef) -> str:
    return f"{ref.project}:{ref.dataset}.{ref.table}"
