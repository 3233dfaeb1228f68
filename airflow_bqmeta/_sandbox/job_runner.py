"""Runs and remembers jobs. A job is done by the time its insertion is answered."""

import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from airflow_bqmeta._sandbox import columns, errors, faults, rows, statements, time_travel
from airflow_bqmeta._sandbox.calls import RecordedQuery
from airflow_bqmeta._sandbox.database import Database
from airflow_bqmeta._sandbox.server import Json
from airflow_bqmeta._sandbox.store import Store, qualified, same_location
from airflow_bqmeta._sandbox.writes import WriteTarget

CALLER = "sandbox@example.com"
RESULTS = "_query_results"  # the hidden dataset of the tables that hold them
_SOMEONE_ELSE = "loader@example.com"
_RESULTS_KEPT = 128
_ECHOED_AS = {"skipLeadingRows": int, "maximumBytesBilled": str, "jobTimeoutMs": str, "value": str}


@dataclass
class StoredJob:
    resource: Json
    error: errors.ApiError | None = None
    result: statements.Result | None = None

    @property
    def reference(self) -> Json:
        reference: Json = self.resource["jobReference"]
        return reference

    @property
    def statistics(self) -> Json:
        statistics: Json = self.resource["statistics"]
        return statistics

    @property
    def id(self) -> str:
        return qualified(*(self.reference[key] for key in ("projectId", "location", "jobId")))


class JobRunner:
    def __init__(self, store: Store, database: Database, queries: list[RecordedQuery]) -> None:
        self.store, self.database, self.queries = store, database, queries
        self.jobs: dict[tuple[str, str, str], StoredJob] = store.jobs
        self._with_results: dict[str, StoredJob] = {}  # by id; the last was read most recently

    def keep_result(self, job: StoredJob) -> None:
        """A result that is still being read must outlast the queries between its pages."""
        kept = self._with_results
        kept[job.id] = kept.pop(job.id, job)
        if len(kept) > _RESULTS_KEPT:
            kept.pop(next(iter(kept))).result = None

    def arrange(self, project: str, resource: Json) -> StoredJob:
        """Store a job as it is given, filling in only what every job has."""
        job = self._new(project, {"user_email": _SOMEONE_ELSE, **resource})
        job.resource.setdefault("status", {}).setdefault("state", "DONE")
        created = job.statistics.get("startTime") or str(self.store.now())
        job.statistics.setdefault("creationTime", created)
        self._keep(job)
        return job

    def run(self, project: str, resource: Json, media: bytes | None, doomed: bool) -> StoredJob:
        self.store.require("jobs.create", project)
        stated = (resource.get("jobReference") or {}).get("location")
        job = self._new(project, {**resource, "user_email": CALLER, "statistics": {}})
        configuration = job.resource["configuration"]
        if "query" in configuration:  # its location may be known only once it is planned
            self._refuse_duplicate(job, anywhere=not stated)
            work: Callable[[], None] = lambda: self._query(job, stated, doomed)  # noqa: E731
        else:
            self._refuse_duplicate(job, anywhere=False)
            work = self._transfer(job, media, doomed)
        job.statistics.update(creationTime=str(self.store.now()), startTime=str(self.store.now()))
        job.resource["status"] = {"state": "DONE"}
        try:
            work()
        except errors.ApiError as error:
            if configuration.get("dryRun"):
                raise
            job.error = error
            result = error.error_result()
            job.resource["status"].update(errorResult=result, errors=[result])
        job.statistics["endTime"] = str(self.store.now())
        if not configuration.get("dryRun"):
            self._keep(job)
        return job

    def result_in(self, table: Json) -> statements.Result:
        for job in self._with_results.values():
            if job.result and job.resource["configuration"]["query"]["destinationTable"] == table:
                return job.result
        raise errors.not_found(f"Table {qualified(*table.values())}")

    def _new(self, project: str, resource: Json) -> StoredJob:
        resource = {"configuration": {}, "statistics": {}, **_as_stored(resource)}
        configuration = resource["configuration"]
        kind = next((k for k in ("query", "load", "copy", "extract") if k in configuration), None)
        location = "US"
        if kind:
            configuration["jobType"] = kind.upper()
            target = configuration[kind].get("destinationTable") or {}
            owner = target.get("projectId", ""), target.get("datasetId", "")
            location = self.store.datasets[owner].location if owner in self.store.datasets else "US"
        given = {key: value for key, value in (resource.get("jobReference") or {}).items() if value}
        defaults = {"projectId": project, "jobId": f"job_{uuid.uuid4().hex}", "location": location}
        resource["jobReference"] = {**defaults, **given}
        if not re.fullmatch(r"[\w-]{1,1024}", resource["jobReference"]["jobId"], re.ASCII):
            raise errors.invalid(
                f'Invalid job ID "{given["jobId"]}". Job IDs must be alphanumeric (plus '
                "underscores and dashes) and must be at most 1024 characters long."
            )
        _check_labels(configuration.get("labels") or {})
        return StoredJob(resource)

    def _refuse_duplicate(self, job: StoredJob, anywhere: bool) -> None:
        project, location, job_id = _key(job)
        places = {place for _, place, _ in self.jobs} if anywhere else {location}
        for place in places:
            if earlier := self.jobs.get((project, place, job_id)):
                raise errors.duplicate(f"Job {earlier.id}")

    def _keep(self, job: StoredJob) -> None:
        job.resource.update(kind="bigquery#job", id=job.id, etag=uuid.uuid4().hex)
        self.jobs[_key(job)] = job
        if job.result:
            self.keep_result(job)

    def _query(self, job: StoredJob, location: str | None, doomed: bool) -> None:
        configuration = job.resource["configuration"]
        options, dry_run = configuration["query"], bool(configuration.get("dryRun"))
        record = RecordedQuery(options["query"], options.get("queryParameters") or [])
        self.queries.append(record)
        if doomed:
            raise faults.job_failure()
        project = job.reference["projectId"]
        settings = self.store.projects.get(project)
        if settings and any(same_location(location or "US", p) for p in settings.needs_key_in):
            raise errors.denied(
                "Your administrator requires that you specify an encryption key for queries in "
                f"project `{project}`."
            )
        result = statements.execute(self.store, self.database, project, location, options, dry_run)
        record.bytes_billed = int(result.statistics["totalBytesBilled"])
        job.result, job.reference["location"] = result, result.location
        job.statistics["query"] = {**result.statistics, "cacheHit": False}
        job.statistics["totalBytesProcessed"] = result.statistics["totalBytesProcessed"]
        if settings and any(same_location(result.location, p) for p in settings.reserved_in):
            reservation = qualified("admin", result.location, "shared")
            job.statistics.update(reservation_id=reservation, edition="ENTERPRISE")
        if dry_run:
            job.statistics["query"]["schema"] = {"fields": result.fields}
            return
        anonymous = {"projectId": project, "datasetId": RESULTS, "tableId": uuid.uuid4().hex}
        options["destinationTable"] = result.destination or anonymous

    def _transfer(self, job: StoredJob, media: bytes | None, doomed: bool) -> Callable[[], None]:
        """Check a load or copy as BigQuery does before it accepts one, and give the work."""
        configuration = job.resource["configuration"]
        is_load = "load" in configuration
        if not is_load and "copy" not in configuration:
            raise errors.invalid("The sandbox runs query, load and copy jobs only.")
        options = configuration["load" if is_load else "copy"]
        default = "WRITE_APPEND" if is_load else "WRITE_EMPTY"
        destination = WriteTarget(self.store, self.database, options, default)
        if not same_location(destination.dataset.location, job.reference["location"]):
            raise errors.not_found(f"Dataset {destination.dataset.id}")

        def work() -> None:
            if doomed:
                raise faults.job_failure()
            if is_load:
                job.statistics["load"] = self._load(destination, media)
            else:
                job.statistics["copy"] = self._copy(destination)

        return work

    def _load(self, destination: WriteTarget, media: bytes | None) -> Json:
        if media is None:
            raise errors.invalid("The sandbox loads uploaded files only, not sourceUris.")
        options, existing = destination.options, destination.existing
        fields = columns.normalize_fields((options.get("schema") or {}).get("fields", []))
        if not fields and existing:
            fields = existing.fields
        try:
            fields, records, bad = rows.read_file(media, options, fields)
        except (ValueError, OSError, EOFError) as error:
            raise errors.invalid(f"Error while reading data, error message: {error}") from None
        with self.database.scratch(fields, records) as scratch:
            _, count, size = destination.write(scratch, fields)
        figures = {"inputFiles": 1, "inputFileBytes": len(media), "badRecords": bad}
        figures.update(outputRows=count, outputBytes=size)
        return {name: str(figure) for name, figure in figures.items()}

    def _copy(self, destination: WriteTarget) -> Json:
        options = destination.options
        sources = []
        for reference in options.get("sourceTables") or [options["sourceTable"]]:
            name = reference["projectId"], reference["datasetId"], reference["tableId"]
            self.store.require("tables.getData", *name)
            if "@" in name[2]:
                table_id, at = qualified(*name).split("@")
                place = destination.dataset, destination.name
                time_travel.restore(self.store, table_id, int(at), *place)
                return {}
            sources.append(self.store.table(*name))
            if not same_location(sources[-1].dataset.location, destination.dataset.location):
                raise errors.not_found(f"Dataset {sources[-1].dataset.id}")
        count = sum(int(source.resource["numRows"]) for source in sources)
        size = sum(int(source.resource["numBytes"]) for source in sources)
        with self.database.scratch(sources[0].fields) as scratch:
            for source in (source for source in sources if source.stored_rows):
                self.database.run(f"INSERT INTO {scratch} BY NAME FROM {source.storage}")
            table, stored_rows, stored_size = destination.write(scratch, sources[0].fields)
        arranged = {"numRows": count - stored_rows, "numBytes": size - stored_size}
        totals = {key: int(table.resource[key]) + more for key, more in arranged.items()}
        table.update(totals, self.store.now())
        return {"copiedRows": str(count), "copiedLogicalBytes": str(size)}


def _as_stored(value: Any, name: str = "") -> Any:
    """A copy as BigQuery would echo it: no nulls, and the types that its schema gives."""
    if isinstance(value, dict):
        return {key: _as_stored(item, key) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_as_stored(item) for item in value]
    return _ECHOED_AS[name](value) if name in _ECHOED_AS else value


def _key(job: StoredJob) -> tuple[str, str, str]:
    return job.reference["projectId"], job.reference["location"].lower(), job.reference["jobId"]


def _check_labels(labels: Json) -> None:
    for text in (*labels, *labels.values()):
        if text != text.lower() or not re.fullmatch(r"[\w-]{0,63}", text):
            raise errors.invalid(f'Label "{text}" has invalid characters, or is too long.')
