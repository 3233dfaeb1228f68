"""INFORMATION_SCHEMA.JOBS, which sums up more jobs than can be listed. It has no load's counts."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

from airflow_bqmeta.bigquery.client import JOB_LABELS, BigQuery
from airflow_bqmeta.bigquery.jobs import EDITING, LOADING, error_text, job_url
from airflow_bqmeta.lineage.graph import Trace
from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.job_loads import settle
from airflow_bqmeta.model.jobs import Job, JobKind
from airflow_bqmeta.model.names import PROJECT_ID, TableRef
from airflow_bqmeta.model.time import from_millis, from_seconds

_LABEL = "(SELECT MAX(label.value) FROM UNNEST(labels) AS label WHERE label.key = '{}')"
_WRITES_A_TABLE = """destination_table.table_id IS NOT NULL AND IFNULL({tool}, '') != '{ours}'
    AND (job_type IN ('LOAD', 'COPY')
      OR (job_type = 'QUERY' AND IFNULL(statement_type, 'SELECT') IN ({statements})))
    AND NOT (STARTS_WITH(destination_table.dataset_id, '_') AND job_type = 'QUERY'
      AND IFNULL(statement_type, 'SELECT') = 'SELECT')"""
# dbt numbers some of its temporary tables anew on each run.
_STEADY_NAME = (
    r"REGEXP_REPLACE(REGEXP_REPLACE({}.table_id, r'[$].*', ''), r'__dbt_tmp.*', '__dbt_tmp')"
)

# One row for each table, with an empty source, and one for each of its inputs. Of a table that is
# written all the time, each hour's first and last job are enough.
_LINEAGE = """
WITH writes AS (
  SELECT
    CONCAT(destination_table.project_id, '/', destination_table.dataset_id, '/', {target})
      AS written,
    ARRAY(SELECT CONCAT(used.project_id, '/', used.dataset_id, '/', {source})
          FROM UNNEST(referenced_tables) AS used) AS sources,
    UNIX_SECONDS(start_time) AS started,
    UNIX_SECONDS(end_time) AS ended,
    IFNULL(statement_type, '') IN ({edits}) AS is_edit,
    TO_JSON_STRING([job_id, IFNULL(user_email, ''), IFNULL({dag}, ''), IFNULL({task}, '')]) AS job
  FROM {view}
  WHERE creation_time BETWEEN @since AND @until AND end_time <= @until
    AND state = 'DONE' AND error_result.reason IS NULL
    AND {writes_a_table}
), hours AS (
  SELECT written, origin, MIN(IF(origin = '', ended, started)) AS earliest,
    MAX(IF(origin = '', ended, started)) AS latest,
    LOGICAL_AND(is_edit) AS only_edits,
    MAX(IF(origin = '', CONCAT(CAST(ended AS STRING), ' ', job), NULL)) AS last_job
  FROM writes CROSS JOIN UNNEST(ARRAY_CONCAT([''], sources)) AS origin
  GROUP BY written, origin, DIV(ended, 3600), is_edit
)
SELECT written, origin,
  STRING_AGG(IF(only_edits AND origin = '', NULL, CONCAT(CAST(earliest AS STRING),
    IF(latest = earliest, '', CONCAT(' ', CAST(latest AS STRING))))), ' '),
  MAX(last_job)
FROM hours
GROUP BY written, origin
"""

# Each table's latest finished load, those still running, the parts of a load that was staged in a
# temporary table, and each partition whose last load failed. `place` counts the jobs that a listing
# would pass on its way there.
_LATEST = """
WITH numbered AS (
  SELECT job_id, parent_job_id, job_type, statement_type, state, user_email, labels,
    creation_time, start_time, end_time, destination_table, error_result, dml_statistics,
    COUNTIF(parent_job_id IS NULL) OVER (ORDER BY creation_time DESC) AS place, transaction_id,
    COUNTIF(statement_type = 'COMMIT_TRANSACTION' AND state = 'DONE'
      AND error_result.reason IS NULL)
      OVER (PARTITION BY IFNULL(transaction_id, job_id)) AS commits,
    COUNTIF(statement_type = 'ROLLBACK_TRANSACTION' OR error_result.reason IS NOT NULL)
      OVER (PARTITION BY IFNULL(transaction_id, job_id))
      + COUNTIF(statement_type = 'SCRIPT' AND state = 'DONE')
      OVER (PARTITION BY IFNULL(parent_job_id, job_id)) AS endings
  FROM {view}
  WHERE creation_time BETWEEN @since AND @until
), ranked AS (
  SELECT *, ROW_NUMBER() OVER (
      PARTITION BY destination_table.project_id, destination_table.dataset_id, {target}, state
      ORDER BY end_time DESC, creation_time DESC) AS recency,
    ROW_NUMBER() OVER (
      PARTITION BY destination_table.project_id, destination_table.dataset_id,
        destination_table.table_id, state
      ORDER BY end_time DESC, creation_time DESC) AS partition_recency,
    LOGICAL_OR(transaction_id IS NOT NULL AND commits = 0 AND endings = 0) OVER (
      PARTITION BY destination_table.project_id, destination_table.dataset_id, {target}
    ) AS is_in_doubt
  FROM numbered
  WHERE (destination_table.dataset_id IN UNNEST(@datasets) OR job_type = 'LOAD')
    AND {writes_a_table}
)
SELECT job_id, parent_job_id, place, job_type, statement_type, user_email, {dag}, {task},
  UNIX_MILLIS(creation_time), UNIX_MILLIS(IFNULL(start_time, creation_time)),
  IF(state = 'DONE', UNIX_MILLIS(end_time), NULL),
  destination_table.project_id, destination_table.dataset_id, destination_table.table_id,
  error_result.reason, error_result.message,
  dml_statistics.inserted_row_count + dml_statistics.updated_row_count,
  transaction_id, commits > 0, endings > 0
FROM ranked
WHERE recency = 1 OR state != 'DONE' OR (recency <= 5 AND is_in_doubt)
  OR (job_type = 'LOAD' AND recency <= 100
  AND REGEXP_CONTAINS(destination_table.table_id, r'(?i)te?mp|^t_'))
  OR (partition_recency = 1 AND IF(STRPOS(destination_table.table_id, '$') > 0,
    error_result.reason IS NOT NULL, STRPOS(destination_table.table_id, '__dbt_tmp') = 0))
"""


class Indexed(NamedTuple):
    job: Job
    location: str
    created: datetime
    place: int | None  # among the location's jobs, newest first; None inside a script


def read_lineage(
    bigquery: BigQuery, project: str, location: str, since: datetime, until: datetime
) -> tuple[list[Trace], dict[TableRef, Job]]:
    """What was built from what and when, and the job that last wrote each table."""
    sql = _sql(_LINEAGE, project, location, (*LOADING, *EDITING))
    traces, writers = [], {}
    for written, origin, times, last in _query(bigquery, sql, location, since, until):
        table = _ref(written)
        if times:
            source = _ref(origin) if origin else None
            traces.append(Trace(table, source, [int(second) for second in times.split()]))
        if last:
            ended, _, facts = last.partition(" ")
            job_id, user, dag, task = json.loads(facts)
            at, url = from_seconds(int(ended)), job_url(project, location, job_id)
            writers[table] = Job(
                job_id, JobKind.QUERY, at, at, url=url, user=user, dag=dag, task=task
            )
    return traces, writers


def latest_loads(
    bigquery: BigQuery,
    project: str,
    location: str,
    datasets: Sequence[str],
    since: datetime,
    until: datetime,
) -> Iterator[Indexed]:
    sql = _sql(_LATEST, project, location, LOADING)
    for row in _query(bigquery, sql, location, since, until, datasets=list(datasets)):
        job_id, parent, place, job_type, statement, user, dag, task = row[:8]
        created, started, ended = (from_millis(ms or 0) for ms in row[8:11])
        owner, dataset, table, reason, message, rows, transaction, commits, endings = row[11:]
        table, _, partition = table.partition("$")
        job = Job(
            job_id,
            JobKind.LOAD if statement == "LOAD_DATA" else JobKind(job_type.lower()),
            started,
            ended if row[10] else None,
            TableRef(owner, dataset, table),
            partition or None,
            rows=None if rows is None else int(rows),
            replaces=statement == "CREATE_TABLE_AS_SELECT",
            url=job_url(project, location, job_id),
            user=user,
            dag=dag,
            task=task,
            transaction=transaction,
        )
        if reason or message:
            job = replace(job, error=error_text({"reason": reason, "message": message or ""}))
        job = settle(job, until, is_committed=commits == "true", is_over=endings == "true")
        yield Indexed(job, location, created, None if parent else int(place))


def _query(
    bigquery: BigQuery, sql: str, location: str, since: datetime, until: datetime, **more: Any
) -> Iterator[list[Any]]:
    """Uncapped: the cap applies to the estimate, which for this view can be far above the bill."""
    return bigquery.query(sql, location, is_capped=False, since=since, until=until, **more)


def _sql(template: str, project: str, location: str, statements: Sequence[str]) -> str:
    if not PROJECT_ID.fullmatch(project) or not re.fullmatch(r"[A-Za-z0-9-]+", location):
        raise InputError(f"{project!r} in {location!r} is not a place that BigQuery allows.")
    return template.format(
        view=f"`{project}`.`region-{location.lower()}`.INFORMATION_SCHEMA.JOBS",
        writes_a_table=_WRITES_A_TABLE.format(
            statements=", ".join(map(repr, statements)),
            tool=_LABEL.format("tool"),
            ours=JOB_LABELS["tool"],
        ),
        edits=", ".join(map(repr, EDITING)),
        target=_STEADY_NAME.format("destination_table"),
        source=_STEADY_NAME.format("used"),
        dag=_LABEL.format("airflow-dag"),
        task=_LABEL.format("airflow-task"),
    ).strip()


def _ref(path: str) -> TableRef:
    return TableRef(*path.split("/", 2))
