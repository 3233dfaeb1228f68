"""Opens the history that earlier releases stored. No other code knows of its layouts.

Both are labelled 1. The migration changes no row: it adds the columns of format 2 and sets the
label, in one request, and each read translates the earlier rows. So it is safe to kill and to run
twice, and a reader with no right to write needs it not to have run.
"""

from airflow_bqmeta.bigquery.catalog import FAMILY_SQL, SHARD_DAY_SQL
from airflow_bqmeta.bigquery.client import sql_name
from airflow_bqmeta.store.events import EVENTS
from airflow_bqmeta.store.table import FORMAT, FORMAT_LABEL, StoredTable

ADDED_COLUMNS = ("slice_id", "fact")
# The first release did not say who took a snapshot, so its snapshots count for every policy.
IS_OWN_SQL = "IFNULL(JSON_VALUE(detail, '$.policy'), @policy) = @policy"
JUDGED_SQL = "IFNULL(JSON_VALUE(detail, '$.judged'), 'all')"

_FACTS = "kind IN ('schema', 'view', 'bookmark', 'partitioning')"
_IS_SHARD = f"kind = 'table' AND {SHARD_DAY_SQL} IS NOT NULL"


def migrate(snapshots: StoredTable) -> None:
    """Before the first write. Earlier releases then refuse the history, and cannot misread it."""
    fields = snapshots.fields
    added = [own for own in snapshots.layout.schema() if own["name"] not in snapshots.column_names]
    if not added:
        return
    label = {FORMAT_LABEL: str(FORMAT)}
    events = StoredTable(snapshots.bigquery, snapshots.ref, EVENTS)
    if events.exists():
        events.update({"labels": label})
    snapshots.update({"labels": label, "schema": {"fields": [*fields, *added]}})


def rows_sql(snapshots: StoredTable) -> str:
    """What a query selects from, to find every row in format 2."""
    names, ours = snapshots.column_names, list(snapshots.layout.columns)
    if names == ours:  # a migrated table has its added columns at the end
        return sql_name(snapshots.ref)
    slice_id, fact = (n if n in names else "CAST(NULL AS STRING)" for n in ADDED_COLUMNS)
    translated = {
        "kind": f"""CASE WHEN kind = 'family' THEN 'table' WHEN {_FACTS} THEN 'fact'
    WHEN kind = 'partition' OR ({_IS_SHARD}) THEN 'slice' ELSE kind END""",
        "table_id": f"IF({_IS_SHARD}, {FAMILY_SQL}, table_id)",
        "slice_id": f"""CASE WHEN kind = 'partition' THEN JSON_VALUE(detail, '$.id')
    WHEN {_IS_SHARD} THEN RIGHT(table_id, 8) ELSE {slice_id} END""",
        "fact": f"IF({_FACTS}, kind, {fact})",
    }
    columns = (f"{translated[name]} AS {name}" if name in translated else name for name in ours)
    return f"(SELECT {', '.join(columns)}\n  FROM {sql_name(snapshots.ref)})"
