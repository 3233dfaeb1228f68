"""BigQuery's jobs, from `jobs.list` and `jobs.get`.

Query text is never asked for. Google's client cannot choose fields, so we send these ourselves.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from airflow_bqmeta.bigquery.client import JOB_LABELS, PAGE_ITEMS, BigQuery, in_url
from airflow_bqmeta.bigquery.errors import ROLES, BigQueryError, error_text
from airflow_bqmeta.model.job_loads import as_committed, follow
from airflow_bqmeta.model.jobs import Job, JobKind, looks_temporary
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.past import Write
from airflow_bqmeta.model.time import from_millis, to_millis

LIST_ALL = "bigquery.jobs.listAll"
NO_PERMISSION = f"the permission {LIST_ALL} is missing, so grant {ROLES[LIST_ALL]} on the project"
LOADING = ("SELECT", "INSERT", "MERGE", "CREATE_TABLE_AS_SELECT", "LOAD_DATA")
EDITING = ("UPDATE", "DELETE", "TRUNCATE_TABLE")

BACKGROUND = "queueworker_cdc_background"  # in the id of a job that applies change data
KINDS = {
    **dict.fromkeys(LOADING, JobKind.QUERY),
    **dict.fromkeys(EDITING, JobKind.EDIT),
    "SCRIPT": JobKind.SCRIPT,
    "LOAD_DATA": JobKind.LOAD,
    "COMMIT_TRANSACTION": JobKind.COMMIT,
    "ROLLBACK_TRANSACTION": JobKind.ROLLBACK,
}
_WITHOUT_TABLE = (JobKind.SCRIPT, JobKind.COMMIT, JobKind.ROLLBACK)
_FIELDS = (
    "jobReference,user_email,status(state,errorResult),"
    "configuration(jobType,dryRun,labels,load(destinationTable,writeDisposition,maxBadRecords),"
    "copy(destinationTable,writeDisposition,sourceTable,sourceTables),"
    "query(destinationTable,writeDisposition)),"
    "statistics(creationTime,startTime,endTime,numChildJobs,transactionInfo,"
    "load(outputRows,badRecords,outputBytes,inputFileBytes),"
    "copy(copiedRows),query(statementType,dmlStats,numDmlAffectedRows,ddlTargetTable,"
    "ddlOperationPerformed,referencedTables,loadQueryStatistics(outputRows,badRecords){plan}))"
)


class Page(NamedTuple):
    jobs: list[Job]  # those that write a table, scripts, and the ends of transactions
    oldest: datetime | None  # when its last job of any kind was created; None on the last page
    unreachable: list[str]  # the locations whose jobs are left out


def list_jobs(
    bigquery: BigQuery,
    project: str,
    since: datetime | None = None,
    until: datetime | None = None,
    *,
    plans: bool = False,
    **filters: str,
) -> Iterator[Page]:
    """Everyone's jobs, newest first. Raises rather than give only our own."""
    fields = _FIELDS.format(plan=",queryPlan(name,recordsWritten)" if plans else "")
    read_page = partial(
        bigquery.get_directly,
        f"/projects/{in_url(project)}/jobs",
        allUsers="true",
        projection="full",
        maxResults=PAGE_ITEMS,
        minCreationTime=to_millis(since) if since else None,
        maxCreationTime=to_millis(until) if until else None,
        fields=f"nextPageToken,unreachable,jobs({fields})",
        **filters,
    )
    token = None
    while True:
        page = read_page(pageToken=token)
        entries = page.get("jobs", [])
        if any("configuration" not in entry for entry in entries):
            raise BigQueryError("accessDenied", "other users' jobs are hidden")
        oldest = None
        if token := page.get("nextPageToken"):  # a page can be empty and yet not be the last
            oldest = (
                from_millis(entries[-1]["statistics"]["creationTime"])
                if entries
                else until or since
            )
        jobs = (parse_job(entry) for entry in entries)
        kept = [job for job in jobs if job and (job.table or job.kind in _WITHOUT_TABLE)]
        yield Page(kept, oldest, page.get("unreachable", []))
        if not token:
            return


def child_jobs(
    bigquery: BigQuery, project: str, script: Job, now: datetime, most_pages: int
) -> list[Job]:
    pages = list(islice(list_jobs(bigquery, project, parentJobId=script.id), most_pages))
    if pages[-1].oldest:
        raise BigQueryError("tooLarge", f"script {script.id} has too many statements to read")
    return as_committed([job for page in pages for job in page.jobs], now, script)


def get_job(bigquery: BigQuery, project: str, location: str | None, job_id: str) -> Job | None:
    """None for a job of a kind that writes no table."""
    path, fields = f"/projects/{in_url(project)}/jobs/{in_url(job_id)}", _FIELDS.format(plan="")
    return parse_job(bigquery.get_directly(path, location=location, fields=fields))


class PastWrites(NamedTuple):
    writes: dict[TableRef, list[Write]]  # each table's and shard's successful ones, oldest first
    reached: datetime | None  # where the pages ended, if that was short of the time asked for


def past_writes(
    bigquery: BigQuery, project: str, since: datetime, until: datetime, max_pages: int
) -> PastWrites:
    """Statements inside scripts are not among them. A fault after the first page ends the list."""
    pages: list[Page] = []
    try:
        for page in islice(list_jobs(bigquery, project, since, until, plans=True), max_pages):
            pages.append(page)
    except BigQueryError:
        if not pages:
            raise
    listed = as_committed([job for page in pages for job in page.jobs], until)
    jobs = [job for job in listed if job.succeeded]
    writes: dict[TableRef, list[Write]] = defaultdict(list)
    partitions: dict[tuple[TableRef, str], int] = defaultdict(int)
    for job in follow(jobs, looks_temporary):
        assert job.table
        rows = job.rows if job.added is None else job.added
        if job.partition and rows is not None:
            rows -= partitions[job.table, job.partition] if job.replaces else 0
            partitions[job.table, job.partition] += rows
        writes[job.table].append(Write(job.last_active, rows, job.replaces and not job.partition))
    reached = pages[-1].oldest and min(page.oldest for page in pages if page.oldest)
    return PastWrites(dict(writes), reached)


def parse_job(resource: Json) -> Job | None:
    configuration, statistics = resource["configuration"], resource.get("statistics", {})
    labels, status = configuration.get("labels") or {}, resource.get("status", {})
    kind = _kind(configuration, statistics)
    is_background = BACKGROUND in resource["jobReference"]["jobId"]
    is_ours = JOB_LABELS.items() <= labels.items()
    if not kind or configuration.get("dryRun") or is_ours or is_background:
        return None
    query = statistics.get("query", {})
    options = configuration.get("load") or configuration.get("copy") or configuration.get("query")
    options = options or {}
    target = query.get("ddlTargetTable") or options.get("destinationTable")
    table, partition = _table(target) if target else (None, None)
    statement = query.get("statementType")
    if table and table.dataset.startswith("_") and statement in ("SELECT", None):
        table = None  # the anonymous table that holds any query's result
    succeeded = status.get("state") == "DONE" and "errorResult" not in status
    if succeeded and not table and kind not in _WITHOUT_TABLE:
        return None
    sources = [options["sourceTable"]] if "sourceTable" in options else options.get("sourceTables")
    started = statistics.get("startTime") or statistics["creationTime"]
    error, reference = status.get("errorResult") or {}, resource["jobReference"]
    job = Job(
        reference["jobId"],
        kind,
        from_millis(started),
        from_millis(statistics.get("endTime", started)) if status.get("state") == "DONE" else None,
        table,
        partition,
        tuple(_table(source)[0] for source in sources or query.get("referencedTables", ())),
        error_text(error.get("reason"), error.get("message")),
        replaces=statement in ("CREATE_TABLE_AS_SELECT", "TRUNCATE_TABLE")
        or (
            statement in ("SELECT", None)
            and options.get("writeDisposition", "").startswith("WRITE_TRUNCATE")
        ),
        place=(reference["projectId"], reference.get("location") or "US"),
        user=resource.get("user_email"),
        dag=labels.get("airflow-dag"),
        task=labels.get("airflow-task"),
        invocation=labels.get("dbt_invocation_id"),
        transaction=statistics.get("transactionInfo", {}).get("transactionId"),
    )
    return replace(job, **_figures(job, options, statistics))


def _kind(configuration: Json, statistics: Json) -> JobKind | None:
    if "load" in configuration:
        return JobKind.LOAD
    if "copy" in configuration:
        return JobKind.COPY
    query = statistics.get("query", {})
    if int(statistics.get("numChildJobs", 0)):
        return JobKind.SCRIPT
    is_query = "query" in configuration or configuration.get("jobType") == "QUERY"
    if not is_query or query.get("ddlOperationPerformed") == "SKIP":
        return None
    return KINDS.get(query.get("statementType", "SELECT"))  # one that failed early has no type


def _figures(job: Job, options: Json, statistics: Json) -> Json:
    query = statistics.get("query", {})
    if job.kind is JobKind.LOAD:
        load = statistics.get("load") or query.get("loadQueryStatistics", {})
        # A load that may skip no row, and succeeded, has skipped none.
        strict = job.succeeded and not int(options.get("maxBadRecords", 0))
        skipped = load.get("badRecords", 0 if strict else None)
        figures: Json = {"rows": _number(load.get("outputRows")), "skipped": _number(skipped)}
        if "load" in statistics and options.get("writeDisposition") in (None, "WRITE_APPEND"):
            sizes = (load.get(key) for key in ("inputFileBytes", "outputBytes"))
            figures["size"] = tuple(int(size) for size in sizes if size is not None)
        return figures
    if job.kind is JobKind.COPY:
        return {"rows": _number(statistics.get("copy", {}).get("copiedRows"))}
    if job.kind is JobKind.EDIT and job.replaces:
        return {"rows": 0}
    if dml := query.get("dmlStats"):
        inserted, updated, deleted = (
            int(dml.get(f"{verb}RowCount", 0)) for verb in ("inserted", "updated", "deleted")
        )
        return {"rows": inserted + updated, "added": inserted - deleted}
    if (affected := _number(query.get("numDmlAffectedRows"))) is not None:
        return {"rows": affected, "added": -affected if job.kind is JobKind.EDIT else None}
    outputs = [s for s in query.get("queryPlan", ()) if s.get("name", "").endswith("Output")]
    return {"rows": _number(outputs[-1].get("recordsWritten")) if outputs else None}


def _table(reference: Json) -> tuple[TableRef, str | None]:
    """The table, and the partition that a decorator names."""
    name, _, partition = reference["tableId"].partition("$")
    return TableRef(reference["projectId"], reference["datasetId"], name), partition or None


def _number(text: Any) -> int | None:
    return None if text is None else int(text)
