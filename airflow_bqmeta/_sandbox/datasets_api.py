"""The `datasets` methods."""

import json
import zlib

from airflow_bqmeta._sandbox import errors
from airflow_bqmeta._sandbox.calls import Call
from airflow_bqmeta._sandbox.database import Database
from airflow_bqmeta._sandbox.server import Json
from airflow_bqmeta._sandbox.store import (
    Store,
    StoredDataset,
    listing,
    merge_patch,
    page,
    same_location,
)

_LISTED = ("location", "labels", "friendlyName", "type")


class DatasetsApi:
    def __init__(self, store: Store, database: Database) -> None:
        self.store, self.database = store, database

    def list(self, call: Call) -> Json:
        visible = [
            dataset
            for (project, name), dataset in sorted(self.store.datasets.items())
            if project == call.project
            and (call.flag("all") or not name.startswith("_"))
            and self.store.may("datasets.get", project, name)
            and self.store.reachable(dataset.location)
            and _has_labels(dataset, call.params.get("filter", ""))
        ]
        part = page(self.store.page_size, call.params, 1000)
        entries = [
            {**_identity(one), **{key: one.resource[key] for key in _LISTED if key in one.resource}}
            for one in visible[part]
        ]
        reply = listing("datasetList", "datasets", entries, part, len(visible))
        if self.store.unreachable:
            reply["unreachable"] = sorted(self.store.unreachable)
        return reply

    def get(self, call: Call) -> Json:
        return _resource(self._dataset(call, "datasets.get"))

    def insert(self, call: Call) -> Json:
        self.store.require("datasets.create", call.project)
        name = call.body["datasetReference"]["datasetId"]
        return _resource(self.store.add_dataset(call.project, name, call.body))

    def patch(self, call: Call) -> Json:
        dataset = self._dataset(call, "datasets.update")
        check_etag(call, _resource(dataset)["etag"])
        if not same_location(call.body.get("location") or dataset.location, dataset.location):
            raise errors.invalid("Cannot change the location of a dataset.")
        merge_patch(dataset.resource, {**call.body, "lastModifiedTime": str(self.store.now())})
        return _resource(dataset)

    update = patch

    def delete(self, call: Call) -> None:
        dataset = self._dataset(call, "datasets.delete")
        if self.store.tables(dataset) and not call.flag("deleteContents"):
            raise errors.ApiError(400, "resourceInUse", f"Dataset {dataset.id} is still in use")
        self.remove(dataset)

    def remove(self, dataset: StoredDataset) -> None:
        for table in dataset.tables.values():
            self.database.discard(table)
        del self.store.datasets[dataset.project, dataset.name]
        if self.store.time_travel:
            self.store.deleted.append(dataset)

    def _dataset(self, call: Call, right: str) -> StoredDataset:
        self.store.require(right, call.project, call.names["dataset"])
        return self.store.dataset(call.project, call.names["dataset"])


def check_etag(call: Call, etag: str) -> None:
    if call.request.headers.get("If-Match", etag) != etag:
        raise errors.ApiError(412, "conditionNotMet", "Precondition check failed.")


def _has_labels(dataset: StoredDataset, wanted: str) -> bool:
    labels = dataset.resource.get("labels", {})
    terms = (term.removeprefix("labels.").partition(":") for term in wanted.split())
    return all(key in labels and value in ("", labels[key]) for key, _, value in terms)


def _identity(dataset: StoredDataset) -> Json:
    return {"kind": "bigquery#dataset", "id": dataset.id, "datasetReference": dataset.reference}


def _resource(dataset: StoredDataset) -> Json:
    content = json.dumps(dataset.resource)
    return {**json.loads(content), **_identity(dataset), "etag": str(zlib.crc32(content.encode()))}
