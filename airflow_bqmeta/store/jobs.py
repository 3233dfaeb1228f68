"""The jobs in `snapshots`: a `job` fact for each, and a `jobs_read` fact for how far they go.

Unlike other facts, all of a table's `job` rows count.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import lru_cache
from sys import intern
from typing import Any

from airflow_bqmeta.model.jobs import LINEAGE_WINDOW, Job, JobKind, Span, Spans
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.snapshots import Snapshot
from airflow_bqmeta.model.table_jobs import (
    LATEST_READS,
    LATEST_RUNS,
    NO_JOBS,
    Run,
    Series,
    TableJobs,
)
from airflow_bqmeta.model.time import DAY, from_seconds, to_seconds
from airflow_bqmeta.store.facts import JOB, JOBS_READ, passed_over
from airflow_bqmeta.store.rows import Row, stamped
from airflow_bqmeta.store.snapshots import SnapshotsTable

# As `job_from` takes it. It begins with a time, so the greatest is the latest.
JOB_SQL = """CONCAT(CAST(UNIX_SECONDS(last_modified_time) AS STRING), ',',
    CAST(UNIX_SECONDS(creation_time) AS STRING), ',', CAST(IFNULL(row_count, 0) AS STRING), ' ',
    TO_JSON_STRING(detail))"""


def series_sql(rows: str, where: str) -> str:
    """A row for each series, with the columns of `packed_sql`. Its `part` is its fact."""
    return f"""\
SELECT 0 AS section, project_id, dataset_id, name, part, 0 AS cell, 0 AS state_count,
  STRING_AGG(IF(IF(is_read, recency <= IF(is_by_person, {LATEST_READS}, 1),
    part = '{JOB}' AND (recency <= {LATEST_RUNS} OR is_by_person
      OR ended >= UNIX_SECONDS(@now) - {LINEAGE_WINDOW.days * DAY})), run, NULL), ',')
    AS packed_states,
  '' AS latest_listing, MAX(job) AS latest_details
FROM (
  SELECT *, ROW_NUMBER() OVER (
    PARTITION BY project_id, dataset_id, name, part, series ORDER BY ended DESC) AS recency
  FROM (
    SELECT project_id, dataset_id, table_id AS name, fact AS part,
      TO_JSON_STRING(JSON_QUERY(detail, '$.series')) AS series,
      NOT ENDS_WITH(IFNULL(JSON_VALUE(detail, '$.series.user'), ''), 'gserviceaccount.com')
        AS is_by_person,
      JSON_VALUE(detail, '$.series.kind') = '{JobKind.READ}' AS is_read,
      UNIX_SECONDS(last_modified_time) AS ended, {JOB_SQL} AS job,
      CONCAT(CAST(UNIX_SECONDS(last_modified_time) AS STRING), ',',
        CAST(UNIX_SECONDS(last_modified_time) - UNIX_SECONDS(creation_time) AS STRING), ',',
        CAST(IFNULL(row_count, 0) AS STRING)) AS run
    FROM {rows}
    WHERE project_id IN UNNEST(@projects) AND snapshot_at BETWEEN @start AND @now
      AND (fact = '{JOBS_READ}' OR (fact = '{JOB}' AND {where}))
  )
)
GROUP BY project_id, dataset_id, name, part, series"""


class StoredJobs:
    """Takes the rows of `series_sql`."""

    def __init__(self, *, is_whole: bool = True) -> None:
        self.is_whole = is_whole  # or only of the datasets whose history is read
        self.spans: dict[str, dict[tuple[str, str], Span]] = defaultdict(dict)  # by policy
        self.unreadable_rows: list[str] = []
        self._series: dict[TableRef, list[Series]] = defaultdict(list)

    def take(self, row: list[Any]) -> None:
        project, dataset, name, part, _, packed, _, text = row
        ref = TableRef(project, dataset, name)
        with passed_over(self.unreadable_rows, f"a {part} row of {dataset}.{name}"):
            if part == JOBS_READ:
                policy, span = span_from(text)
                self.spans[policy][project, name] = span
            else:
                numbers = iter(json.loads(f"[{packed}]"))
                triples = zip(numbers, numbers, numbers, strict=True)
                runs = [Run(ended, ended - took, added) for ended, took, added in triples]
                self._series[ref].append(Series(job_from(ref, text), runs))

    def tables(self, now: datetime) -> dict[TableRef, TableJobs]:
        series, self._series, at = self._series, defaultdict(list), to_seconds(now)
        return {ref: NO_JOBS.joined(own, at) for ref, own in series.items()}

    def latest_spans(self) -> Spans:
        """Of any policy."""
        every = (item for spans in self.spans.values() for item in spans.items())
        return dict(sorted(every, key=lambda item: item[1].until))


def job_rows(jobs: Iterable[Job], spans: Spans, policy: str, now: datetime) -> Iterator[Row]:
    for job in jobs:
        assert job.table
        row = _row(job.table.table, JOB, job.started, job.last_active, _detail(job))
        figure = {} if job.added is None else {"row_count": job.added}
        yield from stamped(Snapshot(*job.table[:2]), now, [row | figure])
    for (project, location), span in spans.items():
        since, until = map(from_seconds, span)
        row = _row(location, JOBS_READ, since, until, {"series": {"policy": policy}})
        yield from stamped(Snapshot(project, "*"), now, [row])


def _row(name: str, fact: str, started: datetime, ended: datetime, detail: Json) -> Row:
    times = {"creation_time": started.isoformat(), "last_modified_time": ended.isoformat()}
    return {"kind": "fact", "table_id": name, "fact": fact, **times, "detail": detail}


def _detail(job: Job) -> Json:
    """Every run reads it, so it leaves out what is empty, and the table's own project."""
    assert job.table and job.place
    own = f"{job.table.project}."
    series = {
        "kind": job.kind,
        "user": job.user,
        "dag": job.dag,
        "task": job.task,
        "dbt": bool(job.invocation),
        "automated": job.is_automated,
        "replaces": job.replaces,
        "inputs": [str(source).removeprefix(own) for source in job.sources],
        "failed": bool(job.error),
        "repeats": job.repeats,
    }
    detail = {
        "id": job.id,
        "project": job.place[0] != job.table.project and job.place[0],
        "location": job.place[1],
        "invocation": job.invocation,
        "error": job.error,
        "series": {key: value for key, value in series.items() if value},
    }
    return {key: value for key, value in detail.items() if value}


def job_from(ref: TableRef, text: str) -> Job:
    numbers, _, said = text.partition(" ")
    (ended, started, added), detail = map(int, numbers.split(",")), json.loads(said)
    series = detail["series"]
    return Job(
        str(detail["id"]),
        JobKind(series["kind"]),
        from_seconds(started),
        from_seconds(ended),
        ref,
        sources=tuple(_input(name, ref.project) for name in series.get("inputs", ())),
        error=_text(detail, "error"),
        added=added or None,
        replaces=bool(series.get("replaces")),
        user=_text(series, "user"),
        dag=_text(series, "dag"),
        task=_text(series, "task"),
        invocation=_text(detail, "invocation"),
        is_automated=bool(series.get("automated")),
        place=(str(detail.get("project", ref.project)), str(detail["location"])),
        repeats=_text(series, "repeats"),
    )


def _text(item: Json, key: str) -> str | None:
    return intern(str(item[key])) if key in item else None


@lru_cache(maxsize=8192)
def _input(name: str, project: str) -> TableRef:
    *own, dataset, table = name.rsplit(".", 2)
    return TableRef(own[0] if own else project, dataset, table)


def span_from(text: str) -> tuple[str, Span]:
    """With the policy that read it."""
    numbers, _, said = text.partition(" ")
    until, since, _ = map(int, numbers.split(","))
    return str(json.loads(said)["series"]["policy"]), Span(since, until)


def stored_writes(
    table: SnapshotsTable, ref: TableRef, since: datetime, now: datetime
) -> list[Job]:
    """Each stored job that wrote a table or failed to, oldest first."""
    if not table.exists():
        return []
    sql = f"""\
SELECT DISTINCT {JOB_SQL} AS job
FROM {table.rows_sql}
WHERE snapshot_at BETWEEN @since AND @now AND last_modified_time >= @since AND fact = '{JOB}'
  AND project_id = @project AND dataset_id = @dataset AND table_id = @name
ORDER BY job"""
    names: Json = {"project": ref.project, "dataset": ref.dataset, "name": ref.table}
    jobs: list[Job] = []
    for (text,) in table.bigquery.query(sql, table.location, since=since, now=now, **names):
        with passed_over([], ""):
            jobs.append(job_from(ref, text))
    return [job for job in jobs if job.kind is not JobKind.READ]
