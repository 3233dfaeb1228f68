import gzip
import io
import json
from datetime import UTC, datetime

import pytest
import requests
from google.api_core import exceptions
from google.cloud import bigquery

NOON = datetime(2026, 6, 1, 12, tzinfo=UTC)
ROW = {"seen": "2026-06-01T21:00:00+09:00", "detail": {"a": [1]}}
NEXT_DAY = {"seen": "2026-06-02 00:00:00 UTC"}


@pytest.fixture(autouse=True)
def table(scene, client):
    scene.dataset("p.d", location="asia-northeast1")
    fields = [
        bigquery.SchemaField("seen", "TIMESTAMP", "REQUIRED"),
        bigquery.SchemaField("detail", "JSON"),
    ]
    made = bigquery.Table("p.d.t", fields)
    made.time_partitioning = bigquery.TimePartitioning(field="seen")
    return client.create_table(made)


def load(client, records, to="d.t", job_id=None, pack=bytes, resumable=False, **options):
    content = pack("\n".join(map(json.dumps, records)).encode())
    config = bigquery.LoadJobConfig(source_format="NEWLINE_DELIMITED_JSON", **options)
    size = None if resumable else len(content)
    return client.load_table_from_file(
        io.BytesIO(content), to, size=size, job_id=job_id, job_config=config
    ).result()


@pytest.mark.parametrize("resumable", [False, True])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_load_adds_rows_and_moves_the_metadata(sandbox, scene, client, pack, resumable):
    sandbox.set_clock(NOON)
    assert load(client, [ROW], pack=pack, resumable=resumable).output_rows == 1
    assert sandbox.requests[-1].body["configuration"]["load"]["destinationTable"]["tableId"] == "t"
    assert scene.query("SELECT * FROM p.d.t") == [{"seen": NOON, "detail": {"a": [1]}}]
    table = client.get_table("d.t")
    assert (table.num_rows, table.modified) == (1, NOON)


def test_a_resumable_upload_goes_in_chunks_and_can_be_asked_again(sandbox, scene, table):
    options = {"destinationTable": table.reference.to_api_repr()}
    options["sourceFormat"] = "NEWLINE_DELIMITED_JSON"
    session = requests.post(
        f"{sandbox.url}/upload/bigquery/v2/projects/p/jobs?uploadType=resumable",
        json={"configuration": {"load": options}},
    ).headers["Location"]
    content = json.dumps(ROW).encode()
    first = requests.put(session, content[:10], headers={"Content-Range": "bytes 0-9/*"})
    assert (first.status_code, first.headers["Range"]) == (308, "bytes=0-9")
    rest = {"Content-Range": f"bytes 10-{len(content) - 1}/{len(content)}"}
    assert [requests.put(session, content[10:], headers=rest).status_code for _ in "12"] == [
        200
    ] * 2
    assert len(scene.query("SELECT * FROM p.d.t")) == 1


def test_csv_and_detected_schemas_load(scene, client):
    config = bigquery.LoadJobConfig(skip_leading_rows=1)
    content = io.BytesIO(b'seen,detail\r\n2026-06-01 12:00:00,"{""a"": 1}"\r\n')
    client.load_table_from_file(content, "d.t", job_config=config).result()
    assert scene.query("SELECT * FROM p.d.t") == [{"seen": NOON, "detail": {"a": 1}}]
    record = {"n": 1, "tags": ["a"], "point": {"x": 0.5}}
    client.load_table_from_json([record], "d.new").result()
    assert scene.query("SELECT * FROM p.d.new") == [record]


@pytest.mark.parametrize(
    ("bad", "message"),
    [({}, "Missing required field: seen"), ({"seen": "soon"}, "'soon'"), ({**ROW, "x": 1}, ": x")],
)
def test_one_bad_row_fails_the_whole_load(client, bad, message):
    with pytest.raises(exceptions.BadRequest, match=f"position 60: .*{message}"):
        load(client, [ROW, bad])
    assert client.get_table("d.t").num_rows == 0
    tolerant = load(client, [ROW, bad], max_bad_records=1)
    assert tolerant._properties["statistics"]["load"]["badRecords"] == "1"


def test_dispositions(client, table):
    with pytest.raises(exceptions.NotFound):
        load(client, [ROW], "d.new", create_disposition="CREATE_NEVER", schema=table.schema)
    load(client, [ROW, ROW])
    with pytest.raises(exceptions.Conflict):
        load(client, [ROW], write_disposition="WRITE_EMPTY")
    load(client, [ROW], write_disposition="WRITE_TRUNCATE")
    assert client.get_table("d.t").num_rows == 1


def test_a_decorator_replaces_one_partition(client):
    load(client, [ROW, ROW, NEXT_DAY])
    with pytest.raises(exceptions.BadRequest, match="different partitions"):
        load(client, [NEXT_DAY], "d.t$20260601", write_disposition="WRITE_TRUNCATE")
    load(client, [ROW], "d.t$20260601", write_disposition="WRITE_TRUNCATE")
    assert client.get_table("d.t").num_rows == 2
    assert [row.seen for row in client.list_rows("d.t$20260601")] == [NOON]
    client.delete_table("d.t$20260602")
    assert client.get_table("d.t").num_rows == 1


def test_a_job_id_is_used_once_and_found_in_its_location(client):
    load(client, [ROW], job_id="once")
    with pytest.raises(exceptions.Conflict, match=r"p:asia-northeast1\.once"):
        load(client, [ROW], job_id="once")
    assert client.get_job("once", location="asia-northeast1").output_rows == 1
    with pytest.raises(exceptions.NotFound):
        client.get_job("once")


def test_a_denied_write_is_refused(sandbox, client):
    sandbox.deny("p", "d", "bigquery.tables.updateData")
    with pytest.raises(exceptions.Forbidden, match="updateData"):
        load(client, [ROW])
    sandbox.deny("p", right="bigquery.jobs.create")
    with pytest.raises(exceptions.Forbidden, match=r"jobs\.create"):
        client.query_and_wait("SELECT 1")


def test_copies_carry_real_and_arranged_rows(scene, client):
    load(client, [ROW])
    scene.table("p.d.arranged", rows=500)
    for source, count in (("t", 1), ("arranged", 500)):
        client.copy_table(f"d.{source}", f"d.{source}_copy").result()
        assert client.get_table(f"d.{source}_copy").num_rows == count
    assert len(scene.query("SELECT * FROM p.d.t_copy")) == 1


def test_a_query_can_write_to_a_destination(client):
    client.query("SELECT 1 AS n", bigquery.QueryJobConfig(destination="p.d.out")).result()
    assert client.get_table("d.out").num_rows == 1


def test_results_can_be_read_from_their_anonymous_table(client):
    destination = client.query("SELECT 7 AS n").destination
    assert client.get_table(destination).num_rows == 1
    assert [row.n for row in client.list_rows(destination)] == [7]


def test_a_repeated_request_id_runs_once(sandbox, client):
    body = {"query": "INSERT d.t (seen) VALUES (CURRENT_TIMESTAMP())", "requestId": "r"}
    url = f"{sandbox.url}/bigquery/v2/projects/p/queries"
    for _ in range(2):
        reply = requests.post(url, json={**body, "useLegacySql": False}).json()
        assert reply["numDmlAffectedRows"] == "1"
    assert client.get_table("d.t").num_rows == 1
    select = {"query": "SELECT TIMESTAMP_SECONDS(1500)", "useLegacySql": False}
    assert requests.post(url, json=select).json()["rows"] == [{"f": [{"v": "1.5E3"}]}]


def arrange(scene, job_id, created, state="DONE", **statistics):
    target = {"projectId": "p", "datasetId": "d", "tableId": "t"}
    scene.job(
        {
            "jobReference": {"projectId": "p", "jobId": job_id},
            "configuration": {"load": {"destinationTable": target}},
            "status": {"state": state},
            "statistics": {"creationTime": str(created * 1000), **statistics},
        }
    )


def test_jobs_are_listed_newest_first_and_filtered(sandbox, scene, client):
    arrange(scene, "middle", 2)
    arrange(scene, "new", 3, state="RUNNING")
    arrange(scene, "old", 1)
    arrange(scene, "child", 1, parentJobId="old")
    sandbox.page_size = 2

    def listed(**filters):
        return [job.job_id for job in client.list_jobs(all_users=True, **filters)]

    second = datetime.fromtimestamp(2, UTC)
    assert listed() == ["new", "middle", "old"]
    assert listed(min_creation_time=second, max_creation_time=second) == ["middle"]
    assert listed(state_filter="running") == ["new"]
    assert listed(parent_job="old") == ["child"]
    assert list(client.list_jobs()) == []
    assert client.cancel_job("new", location="asia-northeast1").error_result["reason"] == "stopped"


def test_the_jobs_of_others_are_redacted_or_denied(sandbox, scene, client):
    arrange(scene, "theirs", 1, load={"outputRows": "5"})
    sandbox.deny("p", right="bigquery.jobs.listAll")
    list(client.list_jobs(all_users=True))
    [entry] = sandbox.requests[-1].reply["jobs"]
    assert "configuration" not in entry
    assert "load" not in entry["statistics"]
    sandbox.deny("p", right="bigquery.jobs.list")
    with pytest.raises(exceptions.Forbidden):
        list(client.list_jobs(all_users=True))


def test_inserting_a_job_with_a_status_stores_it(sandbox, client):
    status = {"state": "DONE", "errorResult": {"reason": "invalid", "message": "bad row"}}
    job = {"jobReference": {"jobId": "j"}, "status": status, "user_email": "etl@example.com"}
    requests.post(f"{sandbox.url}/bigquery/v2/projects/p/jobs", json=job).raise_for_status()
    stored = client.get_job("j")
    assert (stored.error_result, stored.user_email) == (status["errorResult"], "etl@example.com")


def test_a_job_that_fails_writes_nothing(sandbox, client):
    fault = sandbox.inject("job_fails")
    with pytest.raises(exceptions.InternalServerError):
        load(client, [ROW], resumable=True)
    assert (fault.fired, client.get_table("d.t").num_rows) == (1, 0)


def test_a_lost_reply_still_wrote(sandbox, client):
    sandbox.inject("reply_lost", match="jobs.query")
    with pytest.raises(requests.ConnectionError):
        client.query_and_wait(
            "INSERT d.t (seen) VALUES (CURRENT_TIMESTAMP())", retry=None, job_retry=None
        )
    assert client.get_table("d.t").num_rows == 1
