"""The columns of BigQuery's own tables, from its reference. The sandbox's are not trusted here.

`__TABLES__` is undocumented: its columns are those that dbt's adapter reads.
"""


def _fields(text, **records):
    pairs = (column.partition(":") for column in text.split())
    return [
        *({"name": name, "type": kind or "STRING"} for name, _, kind in pairs),
        *({"name": name, **record} for name, record in records.items()),
    ]


def _record(text, mode="NULLABLE"):
    return {"type": "RECORD", "mode": mode, "fields": _fields(text)}


_TABLE = "table_catalog table_schema table_name "
_REFERENCE = "project_id dataset_id table_id"

SYSTEM_TABLES = {
    "__TABLES__": _fields(
        "project_id dataset_id table_id creation_time:INT64 last_modified_time:INT64 "
        "row_count:INT64 size_bytes:INT64 type:INT64"
    ),
    "INFORMATION_SCHEMA.PARTITIONS": _fields(
        _TABLE + "partition_id total_rows:INT64 total_logical_bytes:INT64 "
        "total_billable_bytes:INT64 last_modified_time:TIMESTAMP storage_tier"
    ),
    "INFORMATION_SCHEMA.COLUMNS": _fields(
        _TABLE + "column_name ordinal_position:INT64 is_nullable data_type is_generated "
        "generation_expression is_stored is_hidden is_updatable is_system_defined "
        "is_partitioning_column clustering_ordinal_position:INT64 collation_name column_default "
        "rounding_mode"
    ),
    "INFORMATION_SCHEMA.VIEWS": _fields(_TABLE + "view_definition check_option use_standard_sql"),
    "INFORMATION_SCHEMA.MATERIALIZED_VIEWS": _fields(
        _TABLE + "last_refresh_time:TIMESTAMP refresh_watermark:TIMESTAMP",
        last_refresh_status=_record("reason location message"),
    ),
    "INFORMATION_SCHEMA.JOBS": _fields(
        "cache_hit:BOOL creation_time:TIMESTAMP end_time:TIMESTAMP job_id job_type parent_job_id "
        "priority project_id project_number:INT64 query reservation_id edition "
        "start_time:TIMESTAMP state statement_type total_bytes_billed:INT64 "
        "total_bytes_processed:INT64 total_modified_partitions:INT64 total_slot_ms:INT64 "
        "transaction_id user_email principal_subject transferred_bytes:INT64 query_dialect",
        destination_table=_record(_REFERENCE),
        referenced_tables=_record(_REFERENCE, "REPEATED"),
        labels=_record("key value", "REPEATED"),
        error_result=_record("reason location debug_info message"),
        dml_statistics=_record(
            "inserted_row_count:INT64 deleted_row_count:INT64 updated_row_count:INT64"
        ),
    ),
}
