"""Earlier versions of tables, for clones and copies. Only their metadata is kept."""

from copy import deepcopy

from airflow_bqmeta._sandbox import errors
from airflow_bqmeta._sandbox.store import Store, StoredDataset, Table


def remember(store: Store) -> None:
    """After a change. A version counts from the table's modified time."""
    for dataset in store.datasets.values() if store.time_travel else ():
        for table in dataset.tables.values():
            versions = store.past.setdefault(table.id, [])
            if not versions or versions[-1].version != table.version:
                kept = Table(dataset, table.name, deepcopy(table.resource), table.version)
                kept.partitions = deepcopy(table.partitions)
                versions.append(kept)


def restore(store: Store, source: str, at: int, dataset: StoredDataset, name: str) -> None:
    """Make a table that is as `source` was at that time, in epoch milliseconds."""
    versions = store.past.get(source, [])
    old = next((v for v in reversed(versions) if int(v.resource["lastModifiedTime"]) <= at), None)
    if not old:
        raise errors.invalid(f"Invalid snapshot time {at} for table {source}@{at}.")
    is_merged = "tableConstraints" in old.resource and "streamingBuffer" in old.resource
    if is_merged or "biglakeConfiguration" in old.resource:
        raise errors.invalid(f"Table {old.id} can be neither copied nor cloned.")
    if dataset.resource["type"] != "DEFAULT":
        raise errors.denied(f"Dataset {dataset.id} is read-only.")
    if existing := store.find(dataset, name):
        raise errors.duplicate(f"Table {existing.id}")
    resource = {key: value for key, value in old.resource.items() if not key.endswith("Time")}
    dataset.tables[name] = store.new_table(dataset, name, resource | {"streamingBuffer": None})
    dataset.tables[name].partitions = deepcopy(old.partitions)
