"""One warehouse: its state, its API methods, and the scene's methods, which ignore permissions."""

from collections.abc import Callable
from typing import Any

from airflow_bqmeta._sandbox import errors, field_mask, statements, time_travel
from airflow_bqmeta._sandbox.calls import Call, RecordedQuery
from airflow_bqmeta._sandbox.columns import row_writer
from airflow_bqmeta._sandbox.database import Database
from airflow_bqmeta._sandbox.datasets_api import DatasetsApi
from airflow_bqmeta._sandbox.job_runner import RESULTS, JobRunner
from airflow_bqmeta._sandbox.jobs_api import JobsApi
from airflow_bqmeta._sandbox.server import Json, Reply
from airflow_bqmeta._sandbox.store import Store, same_location
from airflow_bqmeta._sandbox.tables_api import TablesApi


class Backend:
    def __init__(self, database: Database, queries: list[RecordedQuery]) -> None:
        self.store, self.database = Store(), database
        self.runner = JobRunner(self.store, database, queries)
        self.datasets = DatasetsApi(self.store, database)
        self.tables = TablesApi(self.store, database, queries)
        self.jobs = JobsApi(self.runner)

    def answer(self, call: Call) -> Reply:
        try:
            body = self._method(call)(call)
        except KeyError as error:
            raise errors.ApiError(
                400, "required", f"Required parameter is missing: {error}"
            ) from error
        except ValueError as error:
            raise errors.invalid(f"Invalid value: {error}") from error
        time_travel.remember(self.store)
        if isinstance(body, Reply):
            return body
        trimmed = field_mask.trim(body, call.params.get("fields", ""))
        return Reply(204 if body is None else 200, trimmed)

    def _method(self, call: Call) -> Callable[[Call], Any]:
        if not call.record.method_id:
            raise errors.not_found(f"the sandbox has no {call.record.method} {call.record.path}")
        _, resource, verb = call.record.method_id.split(".")
        reads_table = call.record.method == "GET" and "table" in call.names
        if reads_table and call.names["dataset"] == RESULTS:
            return self.jobs.read_result_table
        if resource == "tabledata":
            return self.tables.list_data
        method: Callable[[Call], Any] = getattr(getattr(self, resource), verb)
        return method

    def arrange_dataset(self, name: str, location: str, **resource: Any) -> None:
        project, dataset = _split(name, "project.dataset")
        existing = self.store.datasets.get((project, dataset))
        if existing is None:
            self.store.add_dataset(project, dataset, {"location": location, **resource})
        elif not same_location(existing.location, location):
            raise errors.invalid(f"Dataset {name} is already in {existing.location}.")

    def arrange_tables(self, tables: list[Json]) -> None:
        for resource in tables:
            project, dataset_name, name = _split(resource.pop("name"), "project.dataset.table")
            location, parts = resource.pop("location", "US"), resource.pop("partitions", None)
            dataset = self.store.datasets.get((project, dataset_name)) or self.store.add_dataset(
                project, dataset_name, {"location": location}
            )
            if buffer := resource.get("streamingBuffer"):
                buffer["oldestEntryTime"] = buffer.get("oldestEntryTime") or str(self.store.now())
            if table := self.store.find(dataset, name):
                before = table.fields
                table.update(resource, self.store.now())
                if table.fields != before:
                    self.database.discard(table)
            else:
                table = dataset.tables[name] = self.store.new_table(dataset, name, resource)
            if parts is not None:
                table.partitions = parts
                table.resource.setdefault("timePartitioning", {"type": "DAY"})
        time_travel.remember(self.store)

    def arrange_job(self, resource: Json) -> Json:
        options = (o for o in resource.get("configuration", {}).values() if isinstance(o, dict))
        places = [
            resource.get("jobReference", {}),
            *(o.get("destinationTable", {}) for o in options),
        ]
        project = next((place["projectId"] for place in places if "projectId" in place), "")
        if not project:
            raise errors.invalid("A job needs jobReference.projectId, or a destinationTable.")
        return self.runner.arrange(project, resource).resource

    def drop(self, name: str) -> None:
        owner, last = _split(name, "project.dataset")
        if dataset := self.store.datasets.get((owner, last)):
            self.datasets.remove(dataset)
            return
        project, _, dataset_name = owner.rpartition(".")
        dataset = self.store.datasets.get((project, dataset_name))
        if dataset is None or last not in dataset.tables:
            raise errors.not_found(name)
        self.database.discard(dataset.tables.pop(last))

    def query(self, sql: str) -> Json:
        grants, self.store.grants = self.store.grants, {}
        try:
            options = {"query": sql, "useLegacySql": False}
            result = statements.execute(self.store, self.database, "", None, options)
        finally:
            self.store.grants = grants
        write = row_writer(result.fields, int64_timestamps=True)
        return {"fields": result.fields, "rows": list(map(write, result.rows))}


def _split(name: str, form: str) -> list[str]:
    parts = name.rsplit(".", form.count("."))  # from the right: a project's id may hold a dot
    if len(parts) <= form.count("."):
        raise errors.invalid(f"Write {name!r} as {form}.")
    return parts
