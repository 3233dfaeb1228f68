"""The tables that tools make for their own use. `docs/how-it-works/skipped.md` publishes this list.

Each pattern is narrow, since nobody would notice a real table that is skipped by mistake.
So Datastream's `orders_log` and Singer's `orders_temp` are left out: a real table can have such
a name.
"""

import re
from collections.abc import Container
from functools import lru_cache
from typing import NamedTuple

from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.shards import family_name, is_family
from airflow_bqmeta.model.states import MODIFIED, ROWS, SEEN, States
from airflow_bqmeta.model.time import DAY

_HEX = "[0-9a-f]{32}"
_UUID = "[0-9a-f]{8}(?:[_-][0-9a-f]{4}){3}[_-][0-9a-f]{12}"
_ANY = ".+"
_RANDOM = re.compile(f"(?=[a-f]*[0-9])(?:[a-f][0-9a-f]{{19,}}|{_HEX})|{_UUID}")
_RECOVERED = re.compile("recovered_(.+)|(.+)_recovered")

BUFFER, TEMPORARY, CACHE = "load buffer", "temporary table", "cache table"
REJECTS, FAILURES = "log of rejected rows", "list of test failures"
BUILD, STATE = "pull-request build", "bookkeeping table"


class WorkingTable(NamedTuple):
    tool: str
    kind: str
    example: str  # `dataset.table`
    table: str  # a regex. In a load buffer's, the group `real` names the table that it is for
    dataset: str = _ANY
    beside: str = ""  # a table that must be in its dataset too
    not_beside: str = ""


WORKING_TABLES = (
    WorkingTable("dbt", BUFFER, "mart.orders__dbt_tmp", r"(?P<real>.+)__dbt_tmp\w*"),
    WorkingTable("dbt", TEMPORARY, "mart.orders__dbt_backup", ".+__dbt_backup"),
    WorkingTable(
        "dbt", FAILURES, "mart_dbt_test__audit.unique_orders_id", _ANY, "(?:.+_)?dbt_test__audit"
    ),
    WorkingTable(
        "dbt", BUILD, "dbt_cloud_pr_4411_87.orders", _ANY, r"dbt_cloud_pr_\d+_\d+(?:_.+)?"
    ),
    WorkingTable(
        "Dataform", FAILURES, "dataform_assertions.has_rows", _ANY, "dataform_assertions(?:_.+)?"
    ),
    WorkingTable(
        "Dataform",
        FAILURES,
        "tests.mart_orders_assertions_uniqueKey_0",
        r".+_assertions_(?:uniqueKey_\d+|rowConditions)",
    ),
    WorkingTable(
        "Dataform", TEMPORARY, "mart.orders_df_temp_k3j9x0a1_empty", ".+_df_temp_[0-9a-z]+_empty"
    ),
    WorkingTable(
        "SQLMesh",
        TEMPORARY,
        "sqlmesh__mart.mart__orders__884213067__dev",
        r".+__\d+(?:__dev|__temp|_schema_tmp)+",
        "sqlmesh__.+",
    ),
    WorkingTable("SQLMesh", TEMPORARY, "mart.__temp_orders_a1b2c3d4", "__temp_.+_[a-z0-9]{8}"),
    WorkingTable(
        "SQLMesh",
        STATE,
        "sqlmesh._snapshots",
        "_(?:snapshots|environments|environment_statements|intervals|versions|auto_restatements)"
        "(?:_backup)?",
        "sqlmesh|sqlmesh_state_.+",
    ),
    WorkingTable(
        "Airbyte", BUFFER, "raw._airbyte_tmp_kax_orders", "_airbyte_tmp_[a-z]{3}_(?P<real>.+)"
    ),
    WorkingTable(
        "Airbyte", BUFFER, "raw.orders_airbyte_tmp", "(?P<real>.+)_(?:airbyte_tmp|ab_soft_reset)"
    ),
    WorkingTable(
        "Airbyte", TEMPORARY, "_airbyte_raw.orders_stg", ".+_(?:stg|ab[123])", "_airbyte_.+"
    ),
    WorkingTable(
        "Fivetran",
        BUFFER,
        "fivetran_calm_river_staging.orders",
        "(?!stg_).+",
        "fivetran_[a-z]+_[a-z]+_staging",
    ),
    WorkingTable("Fivetran", STATE, "raw.fivetran_audit", "fivetran_audit(?:_warning)?"),
    WorkingTable("Stitch", REJECTS, "raw._sdc_rejected", "_sdc_rejected"),
    WorkingTable("Stitch", STATE, "raw._sdc_primary_keys", "_sdc_primary_keys"),
    WorkingTable("Singer", BUFFER, "raw.t_orders_<hex>", f"t_(?P<real>.+)_{_HEX}"),
    WorkingTable(
        "Singer", BUFFER, "raw.orders__20260817040000__<uuid>", rf"(?P<real>.+)__\d{{14}}__{_UUID}"
    ),
    WorkingTable("dlt", STATE, "crm._dlt_loads", "_dlt_(?:loads|version|pipeline_state)"),
    WorkingTable(
        "dlt", BUFFER, "crm_staging.accounts", _ANY, ".+_staging", "_dlt_version", "_dlt_loads"
    ),
    WorkingTable(
        "Embulk and TROCCO",
        BUFFER,
        "raw.LOAD_TEMP_<uuid>_orders",
        f"LOAD_(?:TEMP|REHEARSAL)_(?:{_UUID}|[0-9a-f]{{24}})_(?P<real>.+)",
    ),
    WorkingTable(
        "Beam", REJECTS, "raw.orders_error_records", "(?P<of>.+)_error_records", beside="{of}"
    ),
    WorkingTable(
        "Kafka Connect",
        BUFFER,
        "raw.orders_tmp_0_<uuid>_1786939200000",
        rf"(?P<real>.+)_tmp_\d+_{_UUID}_\d{{13}}",
    ),
    WorkingTable(
        "Snowplow",
        TEMPORARY,
        "scratch.snowplow_web_sessions_this_run",
        ".+_this_run(?:_limits)?|snowplow_.+_new_event_limits",
    ),
    WorkingTable(
        "Snowplow",
        REJECTS,
        "manifest.snowplow_web_base_quarantined_sessions",
        "snowplow_.+_quarantined_sessions",
    ),
    WorkingTable(
        "Elementary",
        TEMPORARY,
        "elementary.test_3f9a0c41be_volume_anomalies_orders__metrics",
        r"test_[0-9a-f]{10}_.+__\w+|.+__tmp_\d{17,20}",
    ),
    WorkingTable("RudderStack", REJECTS, "app.rudder_discards", "rudder_discards(?:_view)?"),
    WorkingTable(
        "RudderStack",
        BUFFER,
        "app.rudder_staging_users_<hex>",
        rf"rudder_staging_(?P<real>.+)_(?:{_HEX}|{_UUID})",
    ),
    WorkingTable(
        "dead-letter queues",
        REJECTS,
        "raw.orders_dlq",
        "(?i:(?:.+[_-])?(?:dlq|dead[_-]?letters?)(?:[_-].+)?)",
    ),
    WorkingTable(
        "Looker",
        CACHE,
        "looker_scratch.LR_CMQSD1786939200000_orders",
        "L[RC]_(?=[A-Z]*[0-9])[A-Z0-9]{15,25}_.+",
    ),
    WorkingTable("Looker", STATE, "looker_scratch.connection_reg_r3", "connection_reg_r3"),
)


def working_table(ref: TableRef, neighbours: Container[str] = ()) -> WorkingTable | None:
    """`neighbours` are the names of its dataset's tables."""
    for entry, parts in _matches(ref):
        is_beside = not entry.beside or entry.beside.format(**parts.groupdict()) in neighbours
        if is_beside and entry.not_beside not in neighbours:
            return entry
    return None


def is_staging_buffer(dataset: str, states: States, snapshot_times: States) -> bool:
    """By its habit: it lies in a `*_staging` dataset, and most snapshots have found it empty.

    Those since it last had rows do not count, so a table that was emptied never becomes one.
    """
    if not dataset.endswith("_staging") or not len(filled := states[:, ROWS].nonzero()[0]):
        return False
    seen = snapshot_times.searchsorted([*states[:, SEEN], snapshot_times[-1] + 1])
    sightings = (seen[1:] - seen[:-1])[: filled[-1] + 1]
    return bool(sightings.sum() > 2 * sightings[filled].sum())


def made_for_one_use(name: str, states: States, neighbours: Container[str]) -> str | None:
    """What it is, if its name says so and it is not written again, as `recovered_carts` is."""
    copy = _RECOVERED.fullmatch(name) if "recovered" in name else None
    if not (copy or (len(name) > 20 and _RANDOM.search(name))):
        return None
    if not is_family(name) and states[-1, MODIFIED] - states[0, MODIFIED] >= DAY / 2:
        return None
    if not copy:
        return None if is_family(name) else "a temporary table, as it has a random name"
    original = copy[1] or copy[2]
    # The copy of a shard or of a partition has a date in its name.
    names = original, family_name(original), re.sub(r"_\d{4,10}$|_\*$", "", original)
    return "a copy that a recovery statement made" if any(n in neighbours for n in names) else None


def is_working_dataset(dataset: str) -> bool:
    """Whether its name shows that it holds nothing else."""
    return any(e.table == _ANY and not e.beside for e, _ in _entries_in(dataset)[1])


def real_table(ref: TableRef) -> TableRef | None:
    """The table that a load buffer is for, where its name tells."""
    names = (parts.groupdict().get("real") for _, parts in _matches(ref))
    return next((ref._replace(table=name) for name in names if name), None)


def _matches(ref: TableRef) -> list[tuple[WorkingTable, re.Match[str]]]:
    any_entry, entries = _entries_in(ref.dataset)
    if not any_entry.fullmatch(ref.table):
        return []
    return [(entry, parts) for entry, regex in entries if (parts := regex.fullmatch(ref.table))]


@lru_cache(maxsize=4096)
def _entries_in(dataset: str) -> tuple[re.Pattern[str], list[tuple[WorkingTable, re.Pattern[str]]]]:
    """First one regex for them all, since most tables match none."""
    entries = [entry for entry in WORKING_TABLES if re.fullmatch(entry.dataset, dataset)]
    joined = "|".join(re.sub(r"\?P<\w+>", "?:", entry.table) for entry in entries)
    return re.compile(joined), [(entry, re.compile(entry.table)) for entry in entries]
