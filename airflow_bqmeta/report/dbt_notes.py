"""What `doctor` says of a manifest."""

from collections.abc import Iterable, Iterator, Mapping

from airflow_bqmeta.model.names import TableRef, is_under
from airflow_bqmeta.model.shards import family_name
from airflow_bqmeta.model.snapshots import TABLE, VIEW
from airflow_bqmeta.model.wording import count, listed
from airflow_bqmeta.policy.dbt.model import Manifest
from airflow_bqmeta.policy.policy import Policy


def summary_of(manifest: Manifest) -> str:
    return (
        f"{manifest.path} gives limits for {count(len(manifest.limited), 'source')}, and has "
        f"{count(len(manifest.inputs), 'model')} and {count(len(manifest.exposures), 'exposure')}"
    )


def notes_on(manifest: Manifest, policy: Policy, types: Mapping[TableRef, str]) -> Iterator[str]:
    """`types` has each watched table that is there."""

    def watched(refs: Iterable[TableRef]) -> list[TableRef]:
        return [ref for ref in refs if ref.project in policy.projects and not policy.excludes(ref)]

    def is_missing(ref: TableRef) -> bool:
        if ref.table.endswith("*"):
            return not any(is_under(own, ref) for own in types)
        return ref not in types and ref._replace(table=family_name(ref.table)) not in types

    limited, models = watched(manifest.limited), watched(manifest.inputs)
    notes = {
        "`loaded_at_field`, `loaded_at_query` and `filter` need a table's rows, which we never "
        "read, so these limits count from the last write": watched(manifest.by_column),
        "no metadata tells how new an external table is, so these limits are not checked": [
            ref for ref in limited if types.get(ref, TABLE) not in (TABLE, VIEW)
        ],
        "these wildcards match no table, so their limits are not checked": [
            ref for ref in limited if "*" in ref.table and is_missing(ref)
        ],
        "these models are not in the warehouse, so the manifest may not come from your production "
        "target": list(filter(is_missing, models)),
    }
    for note, refs in notes.items():
        if refs:
            yield f"{note}: {listed(sorted(map(str, refs)))}"
    others = {ref.project for ref in (*manifest.limited, *manifest.inputs)} - set(policy.projects)
    if others:
        yield f"its tables in {listed(sorted(others))} are not watched; add that to `projects`"
