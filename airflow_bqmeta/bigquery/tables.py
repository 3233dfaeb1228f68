"""The documented route to metadata, `tables.list` and `tables.get`, which read no data."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from functools import lru_cache

from airflow_bqmeta.bigquery.client import BigQuery
from airflow_bqmeta.bigquery.errors import BigQueryError, error_text
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.schemas import Columns, columns_of_fields
from airflow_bqmeta.model.shards import stored_name
from airflow_bqmeta.model.slices import INGESTION_TIME, Partitioning
from airflow_bqmeta.model.snapshots import TABLE, VIEW, Snapshot, TableState, fold
from airflow_bqmeta.model.time import DAY, HOUR, from_millis, to_seconds
from airflow_bqmeta.model.views import Definition, Refresh

log = logging.getLogger(__name__)

MOST_DENIALS = 100  # after this many with no answer, the whole dataset counts as denied
_TYPES = {"SNAPSHOT": TABLE, "MATERIALIZED_VIEW": VIEW}  # as `__TABLES__` would call them


def unreadable(dataset: Snapshot, error: BigQueryError, usual_permission: str) -> Snapshot:
    problem = f"could not be read: {error.explain(usual_permission)}"
    return Snapshot(dataset.project, dataset.dataset, dataset.location, error=problem)


def get_table(bigquery: BigQuery, ref: TableRef) -> TableState | BigQueryError | None:
    """None when it is not there. `ref` is never a wildcard, whose own metadata says "now"."""
    assert "*" not in ref.table
    try:
        resource = bigquery.find(ref)
    except BigQueryError as error:
        return error
    if not resource:
        return None
    fields = resource.get("schema", {}).get("fields", ())
    columns = _shared(tuple(columns_of_fields(fields).items()))
    # A dataset can opt out of case-sensitive names; ours stay as they were asked.
    return _state(resource)._replace(table_id=ref.table, confirmed=True, columns=columns)


@lru_cache(1024)
def _shared(columns: tuple[tuple[str, str], ...]) -> Columns:
    """Shards and copies have the same columns, and would fill the memory with them."""
    return dict(columns)


def read_named(bigquery: BigQuery, refs: Sequence[TableRef]) -> list[Snapshot]:
    """Read just these tables, and nothing else of their datasets."""
    places = dict.fromkeys((ref.project, ref.dataset) for ref in refs)
    snapshots = [Snapshot(*place, listed=True) for place in places]
    return _with_details(bigquery, snapshots, refs, tries_each=True)


def read_by_api(
    bigquery: BigQuery,
    datasets: Sequence[Snapshot],
    depth: int,
    shard_days: Collection[int],
    wants: Callable[[TableRef], bool],
) -> list[Snapshot]:
    snapshots = bigquery.map(lambda dataset: list_tables(bigquery, dataset), datasets)
    refs = []
    for snapshot in snapshots:
        states = list(snapshot.tables.values())
        for family in snapshot.families.values():
            days = {*sorted(family.shards)[-depth:], *(family.shards.keys() & set(shard_days))}
            family.shards, family.depth = {day: family.shards[day] for day in days}, depth
            states += family.shards.values()
        for state in states:
            ref = snapshot.ref._replace(table=state.table_id)
            if not wants(ref._replace(table=stored_name(ref.table))) and not wants(ref):
                snapshot.remove(state.table_id)
            elif state.type in (TABLE, VIEW):
                refs.append(ref)
    return _with_details(bigquery, snapshots, refs)


def list_tables(bigquery: BigQuery, dataset: Snapshot) -> Snapshot:
    """Names, types and expiration times. A listing has no counts or modified times."""
    try:
        pages = bigquery.listing(dataset.ref)
        states = [_state(item) for page in pages for item in page.get("tables", ())]
    except BigQueryError as error:
        if error.is_missing:
            return Snapshot(dataset.project, dataset.dataset, gone=True)
        return unreadable(dataset, error, "bigquery.tables.list")
    snapshot = fold(dataset.project, dataset.dataset, states)
    snapshot.location, snapshot.listed = dataset.location, True
    snapshot.is_linked = dataset.is_linked
    return snapshot


def add_listing(bigquery: BigQuery, snapshot: Snapshot) -> None:
    """`__TABLES__` has no expiration times, and does not tell which tables are partitioned."""
    listing = list_tables(bigquery, snapshot)
    if not listing.listed:
        log.debug("No expiration times for %s: %s", snapshot.ref, listing.error)
        return
    for _, state in list(snapshot.live()):
        listed = listing.state_of(state.table_id)
        is_news = listed and (listed.expires or listed.partitioning or listed.is_copy)
        if listed and is_news and not state.confirmed:
            told = state._replace(expires=listed.expires, partitioning=listed.partitioning)
            snapshot.update(told._replace(is_copy=listed.is_copy))
    snapshot.listed = True


def _with_details(
    bigquery: BigQuery,
    snapshots: Sequence[Snapshot],
    refs: Sequence[TableRef],
    *,
    tries_each: bool = False,
) -> list[Snapshot]:
    """A deny policy can withhold one table. Any other fault is taken to be its dataset's.

    With `tries_each`, which suits a few tables, it is so only if none of them answers.
    """
    by_ref = {snapshot.ref: snapshot for snapshot in snapshots}
    faults: dict[TableRef, BigQueryError] = {}
    denials: Counter[TableRef] = Counter()
    answered: set[TableRef] = set()

    def get(ref: TableRef) -> TableState | BigQueryError | None:
        place = TableRef(ref.project, ref.dataset)
        result = faults.get(place) or get_table(bigquery, ref)
        if not isinstance(result, BigQueryError):
            answered.add(place)
            return result
        denials[place] += result.is_denied
        is_all_denied = denials[place] >= MOST_DENIALS and place not in answered
        if is_all_denied or not (result.is_denied or tries_each):
            faults[place] = result  # spares the dataset's other tables the same fault
        return result

    for ref, result in zip(refs, bigquery.map(get, refs), strict=True):
        snapshot = by_ref[place := TableRef(ref.project, ref.dataset)]
        if isinstance(result, TableState):
            snapshot.update(result)
            snapshot.location = snapshot.location or result.location
            continue
        snapshot.remove(ref.table)
        if result and place in answered:
            why = result.explain("bigquery.tables.get")
            snapshot.denied[ref.table] = f"could not be read: {why}"
        elif result:
            faults[place] = result
    for place, snapshot in by_ref.items():
        if place in faults:
            by_ref[place] = unreadable(snapshot, faults[place], "bigquery.tables.get")
        for family in snapshot.families.values():
            family.add_up()
    return list(by_ref.values())


def _state(resource: Json) -> TableState:
    kind, buffer = resource.get("type", TABLE), resource.get("streamingBuffer")
    created = resource.get("creationTime", "0")
    oldest = (buffer or {}).get("oldestEntryTime")
    rows, waiting = int(resource.get("numRows", 0)), int((buffer or {}).get("estimatedRows", 0))
    if rows and takes_changes(resource):
        waiting = 0  # they may be updates and deletes
    return TableState(
        resource["tableReference"]["tableId"],
        from_millis(created),
        from_millis(resource.get("lastModifiedTime") or created),
        rows,
        int(resource.get("numBytes", 0)),
        _TYPES.get(kind) or kind,
        from_millis(resource["expirationTime"]) if resource.get("expirationTime") else None,
        waiting if buffer else None,
        from_millis(oldest) if oldest else None,
        location=resource.get("location"),
        partitioning=_partitioning(resource),
        definition=_definition(resource),
        is_copy=kind == "SNAPSHOT" or "cloneDefinition" in resource,
    )


def takes_changes(resource: Json) -> bool:
    """Nothing marks a table of change data capture. It needs a primary key, and a stream."""
    has_key = "primaryKey" in resource.get("tableConstraints", {})
    return has_key and ("maxStaleness" in resource or "streamingBuffer" in resource)


def _definition(resource: Json) -> Definition | None:
    """None for an item of a listing, which has no SQL."""
    own, status = resource.get("materializedView", {}), resource.get("materializedViewStatus", {})
    if "query" not in own:
        sql = resource.get("view", {}).get("query")
        return None if sql is None else Definition(sql)
    at = int(own.get("lastRefreshTime", 0)) // 1000
    if watermark := status.get("refreshWatermark"):
        at = to_seconds(datetime.fromisoformat(watermark))
    failure = status.get("lastRefreshStatus", {})
    error = error_text(failure.get("reason"), failure.get("message"))
    staleness = _seconds(resource.get("maxStaleness") or "")
    return Definition(own["query"], Refresh(at or None, error, staleness))


def _seconds(interval: str) -> int:
    """BigQuery spells four hours as `0-0 0 4:0:0`: years, months, days and a time."""
    units = (365 * DAY, 30 * DAY, DAY, HOUR, 60, 1)
    return sum(int(n) * unit for n, unit in zip(re.findall(r"\d+", interval), units, strict=False))


def _partitioning(resource: Json) -> Partitioning | None:
    """A listing has no schema, so it does not tell the type of the column."""
    found = resource.get("timePartitioning")
    if not found or found.get("type", "DAY") not in Period.__members__:
        return None
    column = found.get("field", INGESTION_TIME)
    fields = resource.get("schema", {}).get("fields", ())
    types = {field["name"].lower(): field["type"] for field in fields}
    kind = "TIMESTAMP" if column == INGESTION_TIME else types.get(column.lower())
    expiry = int(found.get("expirationMs") or 0) // 1000
    is_utc = kind == "TIMESTAMP" if kind else None
    return Partitioning(Period[found.get("type", "DAY")], column, expiry, is_utc)
