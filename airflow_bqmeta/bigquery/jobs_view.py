"""INFORMATION_SCHEMA.JOBS, which sums up more jobs than can be listed. It has no load's counts."""

import json
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cache
from sys import intern
from typing import Any, NamedTuple

from airflow_bqmeta.bigquery.client import JOB_LABELS, BigQuery
from airflow_bqmeta.bigquery.errors import error_text
from airflow_bqmeta.bigquery.jobs import BACKGROUND, EDITING, KINDS, LOADING
from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.job_loads import settle
from airflow_bqmeta.model.jobs import LINEAGE_WINDOW, LONGEST_JOB, Job, JobKind
from airflow_bqmeta.model.names import PROJECT_ID, TableRef
from airflow_bqmeta.model.table_jobs import READ_RENEWAL
from airflow_bqmeta.model.time import from_millis, from_seconds, to_seconds

_LABEL = "(SELECT MAX(label.value) FROM UNNEST(labels) AS label WHERE label.key = '{}')"
_IS_USERS = f"""IFNULL({_LABEL.format("tool")}, '') != '{JOB_LABELS["tool"]}'
    AND STRPOS(job_id, '{BACKGROUND}') = 0"""
# Scheduled queries, Looker Studio and Connected Sheets may all run under a person's account.
_AUTOMATION = """(SELECT MAX(label.key) FROM UNNEST(labels) AS label
        WHERE label.key IN ('data_source_id', 'requestor', 'sheets_connector'))"""
_WRITES_A_TABLE = """destination_table.table_id IS NOT NULL AND {is_users}
    AND (job_type IN ('LOAD', 'COPY')
      OR (job_type = 'QUERY' AND IFNULL(statement_type, 'SELECT') IN ({statements})))
    AND NOT (STARTS_WITH(destination_table.dataset_id, '_') AND job_type = 'QUERY'
      AND IFNULL(statement_type, 'SELECT') = 'SELECT')"""
# dbt numbers some of its temporary tables anew on each run.
_STEADY_NAME = (
    r"REGEXP_REPLACE(REGEXP_REPLACE({}.table_id, r'[$].*', ''), r'__dbt_tmp.*', '__dbt_tmp')"
)

# A row for each table that jobs wrote or read. Of like writes, each hour's first and last are
# enough, and of a service account's older ones the last. Of reads, the last in a few days is.
_FINISHED = """
WITH finished AS (
  SELECT job_id, IFNULL(user_email, '') AS account, job_type, error_result, dml_statistics,
    IF(job_type = 'QUERY', IFNULL(statement_type, 'SELECT'), job_type) AS statement,
    UNIX_SECONDS(IFNULL(start_time, creation_time)) AS started, UNIX_SECONDS(end_time) AS ended,
    IFNULL({dag}, '') AS dag, IFNULL({task}, '') AS task, IFNULL({invocation}, '') AS invocation,
    REGEXP_CONTAINS(job_id, r'^(scheduled_query|bqts|sheets_dataconnector)_')
      OR {automation} IS NOT NULL AS is_automated,
    IF({writes_a_table},
      CONCAT(destination_table.project_id, '/', destination_table.dataset_id, '/', {target}),
      '') AS written,
    ARRAY(SELECT CONCAT(used.project_id, '/', used.dataset_id, '/', {source})
          FROM UNNEST(referenced_tables) AS used) AS sources,
    IFNULL(destination_table.table_id, '') AS decorated
  FROM {view}
  WHERE creation_time BETWEEN @created AND @until AND end_time >= @since AND end_time <= @until
    AND state = 'DONE' AND job_type IS NOT NULL AND IFNULL(statement_type, '') != 'SCRIPT'
    AND {is_users}{narrowed}
), touched AS (
  SELECT ended, origin, IF(origin = '', written, origin) AS name,
    TO_JSON_STRING([account, dag, task, IF(is_automated, 'automated', ''),
      IF(origin = '', statement, ''), IF(origin = '', ARRAY_TO_STRING(sources, '//'), '')]) AS who,
    error_result.reason IS NOT NULL AS has_failed,
    CASE WHEN ENDS_WITH(account, 'gserviceaccount.com') AND (origin != '' OR ended < @recent) THEN 0
      WHEN origin != '' THEN DIV(ended, {read_renewal}) ELSE DIV(ended, 3600) END AS stretch,
    CONCAT(CAST(ended AS STRING), ' ', TO_JSON_STRING([job_id, CAST(started AS STRING), invocation,
      IFNULL(CAST(dml_statistics.inserted_row_count - dml_statistics.deleted_row_count AS STRING),
        ''),
      IFNULL(REGEXP_EXTRACT(decorated, r'[$](.*)'), ''),
      IFNULL(error_result.reason, ''), IFNULL(error_result.message, '')])) AS job
  FROM finished CROSS JOIN UNNEST(ARRAY_CONCAT([''], sources)) AS origin
  WHERE IF(origin = '', written != '' OR (task != '' AND error_result.reason IS NOT NULL),
    origin != written AND error_result.reason IS NULL)
)
SELECT name, who, MAX(job) AS last_job,
  IF(origin = '' AND stretch > 0 AND COUNT(*) > 1, MIN(job), NULL) AS first_job
FROM touched
GROUP BY name, origin, who, has_failed, stretch
ORDER BY last_job DESC
LIMIT {most}
"""
_NARROWED = """
    AND (destination_table.dataset_id IN UNNEST(@datasets) OR error_result.reason IS NOT NULL
      OR (STARTS_WITH(destination_table.dataset_id, '_') AND statement_type != 'SELECT'))"""
_OTHER_KINDS = {
    "CREATE_TABLE": JobKind.DEFINE,
    "ALTER_TABLE": JobKind.DEFINE,
    "DROP_TABLE": JobKind.DROP,
}
_KINDS = KINDS | _OTHER_KINDS | {"LOAD": JobKind.LOAD, "COPY": JobKind.COPY, "": JobKind.READ}
MOST_FINISHED = 150_000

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


def finished_jobs(
    bigquery: BigQuery,
    place: tuple[str, str],
    since: datetime,
    until: datetime,
    datasets: Sequence[str] = (),
) -> tuple[list[Job], datetime]:
    """The jobs that ended in that time, oldest first, and how far back they are all there.

    A job is given for the table that it wrote, and as a READ for each that it read. One that
    failed before it named its table has none. `datasets` keeps only what wrote to those.
    """
    statements = (*LOADING, *EDITING, *_OTHER_KINDS)
    sql = _sql(_FINISHED, *place, statements, _NARROWED if datasets else "")
    times = {"created": since - LONGEST_JOB, "recent": to_seconds(until - LINEAGE_WINDOW)}
    more = {"datasets": list(datasets)} if datasets else {}
    jobs, rows, refs = [], 0, cache(_ref)
    for name, who, *texts in _query(bigquery, sql, place[1], since, until, **times, **more):
        user, dag, task, automated, statement, sources = map(intern, json.loads(who))
        rows += 1
        for ended, _, facts in (text.partition(" ") for text in texts if text):
            job_id, started, invocation, added, partition, reason, message = json.loads(facts)
            job = Job(
                job_id,
                _KINDS.get(statement, JobKind.QUERY),
                from_seconds(int(started)),
                from_seconds(int(ended)),
                refs(name) if name else None,
                partition or None,
                tuple(map(refs, sources.split("//"))) if sources else (),
                error_text(reason, message),
                added=int(added) if added else None,
                replaces=statement in ("CREATE_TABLE_AS_SELECT", "TRUNCATE_TABLE"),
                user=user or None,
                dag=dag or None,
                task=task or None,
                invocation=invocation or None,
                is_automated=bool(automated),
                place=place,
            )
            jobs.append(job)
    reached = jobs[-1].last_active if rows == MOST_FINISHED else since
    return sorted(jobs, key=lambda job: (job.last_active, job.id)), reached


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
            error=error_text(reason, message),
            rows=None if rows is None else int(rows),
            replaces=statement == "CREATE_TABLE_AS_SELECT",
            place=(project, location),
            user=user,
            dag=dag,
            task=task,
            transaction=transaction,
        )
        job = settle(job, until, is_committed=commits == "true", is_over=endings == "true")
        yield Indexed(job, location, created, None if parent else int(place))


def _query(
    bigquery: BigQuery, sql: str, location: str, since: datetime, until: datetime, **more: Any
) -> Iterator[list[Any]]:
    """Uncapped: the cap applies to the estimate, which for this view can be far above the bill."""
    return bigquery.query(sql, location, is_capped=False, since=since, until=until, **more)


def _sql(
    template: str, project: str, location: str, statements: Sequence[str], narrowed: str = ""
) -> str:
    if not PROJECT_ID.fullmatch(project) or not re.fullmatch(r"[A-Za-z0-9-]+", location):
        raise InputError(f"{project!r} in {location!r} is not a place that BigQuery allows.")
    return template.format(
        view=f"`{project}`.`region-{location.lower()}`.INFORMATION_SCHEMA.JOBS",
        writes_a_table=_WRITES_A_TABLE.format(
            statements=", ".join(map(repr, statements)), is_users=_IS_USERS
        ),
        is_users=_IS_USERS,
        narrowed=narrowed,
        read_renewal=READ_RENEWAL,
        most=MOST_FINISHED,
        invocation=_LABEL.format("dbt_invocation_id"),
        automation=_AUTOMATION,
        target=_STEADY_NAME.format("destination_table"),
        source=_STEADY_NAME.format("used"),
        dag=_LABEL.format("airflow-dag"),
        task=_LABEL.format("airflow-task"),
    ).strip()


def _ref(path: str) -> TableRef:
    return TableRef(*path.split("/", 2))
