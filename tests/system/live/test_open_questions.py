"""What only Google can settle: bills, streams, the wording of errors, and our advice."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest
from google.api_core.exceptions import BadRequest

from airflow_bqmeta.bigquery.client import sql_name
from airflow_bqmeta.bigquery.datasets import hours_to_copy
from airflow_bqmeta.bigquery.errors import error_text
from airflow_bqmeta.bigquery.permissions import query_statistics
from airflow_bqmeta.bigquery.tables import get_table
from tests.pasting import paste
from tests.system.live.conftest import numbers, only_real

MIB = 2**20


@pytest.mark.parametrize(
    ("column", "view", "most"),
    [("table_id", "__TABLES__", 0), ("table_name", "INFORMATION_SCHEMA.PARTITIONS", 20 * MIB)],
)
def test_a_union_over_two_datasets_bills_no_more_than_our_figures_count(
    scratch, column, view, most
):
    scratch.load("orders", numbers(3))
    places = (f"`{ref.project}.{ref.dataset}`" for ref in (scratch.dataset, scratch.history))
    sql = " UNION ALL ".join(f"SELECT {column} FROM {place}.{view}" for place in places)
    statistics = query_statistics(scratch.bigquery, sql, scratch.location)
    if statistics.get("reservation_id"):
        pytest.skip("the project's queries run on a reservation, which bills no bytes")
    assert int(statistics["query"]["totalBytesBilled"]) <= most


def test_a_row_as_large_as_the_overview_of_100000_tables_comes_whole(scratch):
    scratch.load("page", [{"content": "x" * 16 * MIB}], [{"name": "content", "type": "STRING"}])
    [(content,)] = scratch.query(f"SELECT content FROM {sql_name(scratch.ref('page'))}")
    assert len(content) == 16 * MIB


def test_a_failed_loads_error_is_known_and_loses_its_value(scratch):
    with pytest.raises(BadRequest) as raised:
        scratch.load("orders", [{"n": "Ann Lee"}])
    texts = [error_text(error.get("reason"), error.get("message")) for error in raised.value.errors]
    assert texts[0].startswith("Error while reading data") and "Ann" not in str(texts)
    assert any("Field: n" in text for text in texts)


@pytest.mark.parametrize("is_dropped", [False, True])
def test_a_recovery_statement_brings_the_rows_back(scratch, command, request, is_dropped):
    if "sandbox" in request.fixturenames:
        request.getfixturevalue("sandbox").keep_past()
    for name in ("orders", "other"):
        scratch.load(name, numbers(5000))
    time.sleep(1.1)  # a statement gives its time in seconds
    assert command("snapshot").exit_code == 0
    time.sleep(1.1)
    if is_dropped:
        scratch.client.delete_table(scratch.reference("orders"))
    else:
        scratch.query(f"DELETE FROM {sql_name(scratch.ref('orders'))} WHERE TRUE")
    rules = [{"tables": f"{scratch.dataset.dataset}.orders"}]
    checked = command("check", "--format", "json", rules=rules, lineage=False)
    [finding] = json.loads(checked.stdout)["findings"]
    paste(scratch.client, finding["context"]["recovery"]["statement"], scratch.location)
    assert get_table(scratch.bigquery, scratch.ref("recovered_orders")).rows == 5000


@only_real
def test_streamed_rows_show_in_the_buffer_with_their_time(scratch):
    scratch.load("clicks", numbers(1))
    assert scratch.client.insert_rows_json(scratch.reference("clicks"), numbers(3)) == []
    for _ in range(24):
        if (state := get_table(scratch.bigquery, scratch.ref("clicks"))).streaming_oldest:
            break
        time.sleep(5)
    assert state.total_rows == 4
    assert abs(datetime.now(UTC) - state.streaming_oldest) < timedelta(minutes=5)


@only_real
def test_a_table_that_takes_changes_is_known_by_its_key_and_its_staleness(scratch):
    ref = scratch.ref("users")
    scratch.client.query(
        f"CREATE TABLE {sql_name(ref)} (id INT64, PRIMARY KEY (id) NOT ENFORCED) "
        "CLUSTER BY id OPTIONS (max_staleness = INTERVAL 15 MINUTE)",
        location=scratch.location,
    ).result()
    assert hours_to_copy(scratch.bigquery, ref) == 0
