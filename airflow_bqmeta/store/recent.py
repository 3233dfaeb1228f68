"""Reads the window of history that the checks need, in one query."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache, partial
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any

import numpy as np

from airflow_bqmeta.bigquery.errors import BigQueryError
from airflow_bqmeta.model.accounts import Account
from airflow_bqmeta.model.history import DatasetHistory, TableHistory, with_remembered
from airflow_bqmeta.model.past import Bookmark
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.shards import period_of
from airflow_bqmeta.model.slices import Partitioning, Slices
from airflow_bqmeta.model.snapshots import TABLE, DatasetFacts
from airflow_bqmeta.model.states import (
    COLUMNS,
    CREATED,
    INFERRED,
    MODIFIED,
    NO_STATES,
    ROWS,
    SEEN,
    SLICE,
    States,
)
from airflow_bqmeta.model.views import ViewRecord
from airflow_bqmeta.store.facts import (
    ACCOUNT,
    BOOKMARK,
    DETAIL_SQL,
    JOB,
    JOBS_READ,
    OLDER_STATES,
    PARTITIONING,
    SCHEMA,
    VIEW,
    passed_over,
    schema_of,
)
from airflow_bqmeta.store.jobs import StoredJobs, series_sql
from airflow_bqmeta.store.migration import IS_OWN_SQL, JUDGED_SQL
from airflow_bqmeta.store.snapshots import ROWS_SQL, WRITTEN_SQL, SnapshotsTable

STATES_PER_CELL = 50_000  # about 2 MB; a page of the reply cannot end within a cell
MOST_PARTS = 16
SHARE_OF_TIME = 0.7  # no other route can read the history
_TOO_LARGE = ("resourcesExceeded", "responseTooLarge")
_AFTER_ALL = "~"  # sorts after any dataset's name
_WINDOW = "snapshot_at BETWEEN @start AND @now AND dataset_id >= @low AND dataset_id < @high"
# In a packed state, the INFERRED column carries the row's kind.
_KINDS = ("table", "inferred", "gone", "full", "delta", "unreadable", "slice", "fact")
_SEEN, _INFERRED, _GONE, _FULL, _DELTA, _UNREADABLE, _SLICE, _FACT = range(len(_KINDS))
_BY_OWN_RUN = len(_KINDS)  # is added to the code of a dataset's row
_FIGURES, _SLICES = "", "slices"  # the parts of a table's history, beside one for each fact


def read_recent(
    table: SnapshotsTable,
    start: datetime,
    now: datetime,
    projects: Sequence[str],
    datasets: Sequence[str] = (),
    tables: Sequence[str] = (),
    *,
    cuts: Callable[[], Iterable[str]] = tuple,
    policy: str = "",
    jobs: StoredJobs | None = None,
) -> Iterator[DatasetHistory]:
    """Each dataset's history, one in memory at a time. An empty filter takes everything.

    `cuts` gives dataset names at which the read may be split, should BigQuery find it too large.
    `policy` is the name of the one whose last run is wanted. `jobs` has taken all its rows before
    the first dataset is given.
    """
    if not table.exists():
        return
    narrowed = {"dataset_id": list(datasets), "table_id": list(tables)}
    narrowed = {column: names for column, names in narrowed.items() if names}
    only = "".join(f" AND ({c} IS NULL OR {c} IN UNNEST(@{c}s))" for c in narrowed)
    of_jobs = ("" if jobs.is_whole else only) if jobs else None
    names: dict[str, Any] = {f"{column}s": own for column, own in narrowed.items()}
    query = partial(
        table.bigquery.query,
        packed_sql(table.rows_sql, _WINDOW + only, of_jobs),
        table.location,
        share=SHARE_OF_TIME,
        start=start,
        now=now,
        policy=policy,
        projects=list(projects),
        **names,
    )

    @cache
    def few_cuts() -> list[str]:
        names = sorted(set(cuts()))
        return names[:: -(-len(names) // MOST_PARTS) or 1][1:]

    rest = _without_jobs(_in_parts(query, "", _AFTER_ALL, few_cuts), jobs)
    for place, rows in groupby(rest, itemgetter(0, 1)):
        yield _unpacked(DatasetHistory(*place), rows)


def _without_jobs(rows: Iterable[list[Any]], jobs: StoredJobs | None) -> Iterator[list[Any]]:
    for row in rows:
        if jobs and row[3] in (JOB, JOBS_READ):
            jobs.take(row)
        else:
            yield row


def packed_sql(rows: str, where: str, of_jobs: str | None = None) -> str:
    """A row for each part of each table of `@projects`. A dataset's own has an empty name.

    Numbers are packed as text, which is parsed fifty times faster than an ARRAY of STRUCT, and
    times as differences, which are shorter. Repeats of a state collapse into the first.
    With `of_jobs`, a further condition, the jobs come first: lineage crosses datasets.
    """
    jobs = "" if of_jobs is None else "\n  UNION ALL\n" + series_sql(rows, f"@low = ''{of_jobs}")
    codes = " ".join(f"WHEN '{name}' THEN {code}" for code, name in enumerate(_KINDS))
    is_own_run = f"table_id IS NULL AND {IS_OWN_SQL} AND {JUDGED_SQL} = 'all'"
    return f"""\
WITH recorded AS (
  SELECT project_id, dataset_id, IFNULL(table_id, '') AS name, snapshot_at,
    IF(kind = 'slice', '{_SLICES}', IFNULL(fact, '{_FIGURES}')) AS part,
    CASE kind {codes} END + IF({is_own_run}, {_BY_OWN_RUN}, 0) AS code,
    IFNULL(SAFE_CAST(slice_id AS INT64), 0) AS slice_number,
    IF(kind = 'fact', 0, UNIX_SECONDS({WRITTEN_SQL})) AS modified,
    IF(kind IN ('slice', 'fact'), 0,
      UNIX_SECONDS(COALESCE(creation_time, last_modified_time, snapshot_at))) AS created,
    UNIX_SECONDS(creation_time) AS shard_created,
    {ROWS_SQL} AS row_total, IFNULL(size_bytes, 0) AS size_total,
    CONCAT(CAST(UNIX_MICROS(snapshot_at) + 1000000000000000000 AS STRING), '|') AS stamp,
    IF(kind = 'table', CONCAT(CAST(IFNULL(shard_count, 0) AS STRING), '|',
      CAST(IFNULL(UNIX_SECONDS(expiration_time), 0) AS STRING), '|', IFNULL(table_type, '')),
      IF(kind = 'unreadable', IFNULL(JSON_VALUE(detail, '$.problem'), ''), NULL)) AS listing,
    IF(kind = 'fact' OR (kind = 'full' AND JSON_VALUE(detail, '$.dataset.location') IS NOT NULL),
      {DETAIL_SQL}, NULL) AS details
  FROM {rows}
  WHERE project_id IN UNNEST(@projects) AND {where}
    AND IFNULL(fact, '') NOT IN ('{JOB}', '{JOBS_READ}')
    AND (fact IS NULL OR fact NOT LIKE '{ACCOUNT}%' OR fact = CONCAT('{ACCOUNT}', @policy))
), states AS (
  SELECT project_id, dataset_id, name, part, code, slice_number, modified, row_total, size_total,
    IFNULL(MAX(shard_created), created) AS made,
    IF(code = {_INFERRED}, modified * 1000000, UNIX_MICROS(MIN(snapshot_at))) AS seen,
    MAX(CONCAT(stamp, listing)) AS last_listing, MAX(CONCAT(stamp, details)) AS last_details
  FROM recorded
  WHERE code IS NOT NULL
  GROUP BY project_id, dataset_id, name, part, code, slice_number, modified, created, row_total,
    size_total
), placed AS (
  SELECT *, ROW_NUMBER() OVER (
    PARTITION BY project_id, dataset_id, name, part
    ORDER BY seen, slice_number, MOD(code, {_BY_OWN_RUN}) IN ({_GONE}, {_UNREADABLE}) DESC, modified
  ) AS place
  FROM states
), packed AS (
  SELECT *, DIV(place, {STATES_PER_CELL}) AS cell, IF(code = {_FACT}, NULL, CONCAT(
    CAST(DIV(seen, 1000000) AS STRING), ',', IF(name = '', '', CONCAT(
      CAST(DIV(seen, 1000000) - modified AS STRING), ',',
      IF(made = 0, '0', CAST(2 * (modified - made) + 1 AS STRING)), ',',
      CAST(row_total AS STRING), ',', CAST(size_total AS STRING), ',',
      CAST(slice_number AS STRING), ',')), CAST(code AS STRING))) AS numbers
  FROM placed
), parts AS (
  SELECT 1 AS section, project_id, dataset_id, name, part, cell, COUNT(numbers) AS state_count,
    STRING_AGG(numbers, ',' ORDER BY place) AS packed_states,
    MAX(last_listing) AS latest_listing, MAX(last_details) AS latest_details
  FROM packed
  GROUP BY project_id, dataset_id, name, part, cell{jobs}
)
SELECT project_id, dataset_id, name, part, state_count, packed_states, latest_listing,
  latest_details
FROM parts
ORDER BY section, project_id, dataset_id, name, part, cell"""


def _in_parts(
    query: Callable[..., Iterator[list[Any]]], low: str, high: str, cuts: Callable[[], list[str]]
) -> Iterator[list[Any]]:
    """BigQuery sorts a result on one worker, whose memory a large warehouse can exceed."""
    rows = query(low=low, high=high)
    try:
        first = list(islice(rows, 1))
    except BigQueryError as error:
        if error.reason not in _TOO_LARGE or not (inner := [c for c in cuts() if low < c < high]):
            raise
        middle = inner[len(inner) // 2]
        yield from _in_parts(query, low, middle, cuts)
        yield from _in_parts(query, middle, high, cuts)
    else:
        yield from chain(first, rows)


def _unpacked(history: DatasetHistory, rows: Iterable[list[Any]]) -> DatasetHistory:
    parts: dict[tuple[str, str], list[Any]] = {}
    for _, _, name, part, count, packed, listing, details in rows:
        key, cell = (
            (name or "", part or _FIGURES),
            [int(count), packed, listing or "", details or ""],
        )
        if first := parts.get(key):
            cell = [first[0] + cell[0], f"{first[1]},{packed}", *map(max, first[2:], cell[2:])]
        parts[key] = cell
    own = parts.pop(("", _FIGURES), None)
    fulls = _take_own_rows(history, *own[1:]) if own else history.snapshot_times
    states = _numbers(",".join(cell[1] for cell in parts.values() if cell[1]), COLUMNS)
    states[:, MODIFIED] = states[:, SEEN] - states[:, MODIFIED]
    age, is_known = np.divmod(states[:, CREATED], 2)  # an odd number, or 0 if it is not known
    states[:, CREATED] = (states[:, MODIFIED] - age) * is_known

    end, slices = 0, {}
    for (name, part), (count, _, listing, _) in parts.items():
        start, end = end, end + count
        if part == _SLICES:
            slices[name] = _from_the_start(states[start:end], history.snapshot_times)
        elif part == _FIGURES and listing:  # or the window has only the row that says it is gone
            history.tables[name] = _table(states[start:end], listing, fulls)
    for (name, part), (*_, details) in parts.items():
        if details and name in history.tables:
            with passed_over(
                history.unreadable_rows, f"the latest {part} row of {history.dataset}.{name}"
            ):
                _take_fact(history, name, part, *_stamped(details), slices.get(name, NO_STATES))
    for name in [name for name, table in history.tables.items() if table.shard_count]:
        table, period = history.tables[name], period_of(name)
        modified = int(table.states[-1, MODIFIED])
        table.slices = Slices(Partitioning(period), _of(period, slices.get(name)), modified)
        table.slices.total = int(table.slices.latest[:, ROWS].sum())
        if not table.slices.states[:, CREATED].any():  # its shards' rows were deleted by hand
            del history.tables[name]
    return history


def _table(states: States, listing: str, fulls: States) -> TableHistory:
    listed, figures = _stamped(listing)
    shard_count, expires, table_type = figures.split("|", 2)
    table = TableHistory(states, table_type or TABLE, int(states[0, SEEN]))
    table.expires, table.shard_count = int(expires) or None, int(shard_count)
    if np.count_nonzero(kinds := states[:, INFERRED]):
        table.states = states[kinds != _GONE]
        gone_times, sightings = states[kinds == _GONE, SEEN], states[kinds == _SEEN, SEEN]
        ended = gone_times[gone_times >= listed]
        table.gone_at = int(ended[0]) if len(ended) else None
        back = sightings[sightings >= gone_times[gone_times < listed].max(initial=0)]
        table.present_since = int(back[0]) if len(back) else listed
    if table.gone_at is None and len(fulls) and listed < fulls[-1]:
        table.gone_at = int(fulls[fulls > listed][0])  # as where an import ends
    return table


def _take_fact(
    history: DatasetHistory, name: str, fact: str, at: int, text: str, slices: States
) -> None:
    table, detail = history.tables[name], json.loads(text)
    if fact == SCHEMA:
        table.schema, table.schema_is_unread = schema_of(at, detail), bool(detail["unread"])
    elif fact == VIEW:
        table.view = ViewRecord.from_json(detail)
    elif fact.startswith(ACCOUNT):
        history.accounts[name] = Account.from_json(detail)
    elif fact == OLDER_STATES:
        older = np.zeros((len(detail["states"]), COLUMNS), np.int64)
        older[:, MODIFIED:SLICE] = detail["states"]
        table.states = with_remembered(table.states, older)
    elif fact == BOOKMARK and detail:
        history.bookmarks[name] = Bookmark.from_json(detail)
    elif fact == PARTITIONING and (partitioning := Partitioning.from_json(detail)):
        states = _of(partitioning.period, slices)
        table.slices = Slices(partitioning, states, int(detail["modified"]), int(detail["rows"]))


def _from_the_start(slices: States, times: States) -> States:
    """A slice that was recorded again, and was not written since, was there all along."""
    if not len(times):
        return slices
    is_old = (slices[:, MODIFIED] < times[0]) & (slices[:, SEEN] > slices[0, SEEN])
    if not is_old.any():
        return slices
    is_first = np.zeros(len(slices), bool)
    is_first[np.unique(slices[:, SLICE], return_index=True)[1]] = True
    slices[is_old & is_first, SEEN] = min(times[0], slices[0, SEEN])
    in_order: States = slices[np.lexsort((slices[:, SLICE], slices[:, SEEN]))]
    return in_order


def _of(period: Period, slices: States | None) -> States:
    """The states whose ids are of that period, with numbers in place of the ids."""
    states = NO_STATES if slices is None else slices
    ids = states[:, SLICE]
    own: States = states[(10 ** (period.digits - 1) <= ids) & (ids < 10**period.digits)]
    own[:, SLICE], own[:, INFERRED] = period.numbers(own[:, SLICE]), 0
    return own


def _take_own_rows(history: DatasetHistory, packed: str, listing: str, details: str) -> States:
    """Take the rows about the dataset itself. Gives the times of its full snapshots."""
    times, codes = _numbers(packed, 2).T
    by_own_run, kinds = np.divmod(codes, _BY_OWN_RUN)
    history.last_run = int(times[(by_own_run > 0) & (kinds != _UNREADABLE)].max(initial=0))
    history.last_attempt = int(times[by_own_run > 0].max(initial=0))
    fulls: States = times[kinds == _FULL]
    history.snapshot_times = np.unique(times[kinds != _UNREADABLE])
    history.last_full = int(fulls.max(initial=0))
    history.gone = bool(kinds[-1] == _GONE)
    if kinds[-1] == _UNREADABLE:
        history.error = _stamped(listing)[1] or "could not be read"
    if details:
        with passed_over(history.unreadable_rows, f"the latest full row of {history.dataset}.*"):
            history.facts = DatasetFacts(**json.loads(_stamped(details)[1])["dataset"])
    return fulls


def _stamped(text: str) -> tuple[int, str]:
    """The time of the latest row, and what it says."""
    stamp, _, said = text.partition("|")
    return int(stamp[1:]) // 1_000_000, said


def _numbers(packed: str, columns: int) -> States:
    return np.fromstring(packed, np.int64, sep=",").reshape(-1, columns)
