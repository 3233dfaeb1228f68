"""Everything that we send, held against Google's SQL engine and its description of the API."""

import ast
import json
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

import airflow_bqmeta
from airflow_bqmeta import _deadline
from airflow_bqmeta.cli import bqmeta
from tests.system.outside.discovery import assert_fits, problems
from tests.system.outside.tour import Tour

pytestmark = pytest.mark.outside

PACKAGE = Path(airflow_bqmeta.__file__).parent
# The third speaks to SQLite, and the last holds the words of errors.
NOT_FOR_BIGQUERY = ("_sandbox", "_demo", "foreign_history.py", "row_values.py")


@pytest.fixture(scope="module")
def tour(running_sandbox, tmp_path_factory):
    running_sandbox.reset()
    folder = tmp_path_factory.mktemp("tour")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BIGQUERY_EMULATOR_HOST", running_sandbox.url)
        patch.setattr(_deadline, "FIRST_BACKOFF_SECONDS", 0.001)
        patch.chdir(folder)
        return Tour(running_sandbox, folder).take()


@pytest.fixture(scope="module")
def googlesql():
    from tests.system.outside import googlesql

    return googlesql


def sql_in_the_source():
    """The longest fixed piece of each string that looks like SQL, with its place."""
    for path in PACKAGE.rglob("*.py"):
        if not set(path.relative_to(PACKAGE).parts) & set(NOT_FOR_BIGQUERY):
            for node in ast.walk(ast.parse(path.read_bytes())):
                text = node.value if isinstance(node, ast.Constant) else None
                keyword = r"^\W*(SELECT|WITH|CREATE|UNDROP|INSERT|MERGE|UPDATE|DELETE)\s"
                if isinstance(text, str) and re.search(keyword, text, re.MULTILINE):
                    yield f"{path.name}:{node.lineno}", max(re.split("{.*?}", text), key=len)


def test_the_tour_leaves_out_no_command_and_no_statement(tour):
    assert set(bqmeta.list_commands(None)) - tour.commands == {"demo", "sandbox"}
    sent = "\n".join(statement.sql for statement in tour.statements)
    pieces = dict(sql_in_the_source())
    assert len(pieces) > 10
    assert [place for place, piece in pieces.items() if piece.strip() not in sent] == []


def test_every_statement_passes_googles_analyzer(tour, googlesql):
    for sql, statement in {statement.sql: statement for statement in tour.statements}.items():
        googlesql.tables_in(sql)  # parses the names as they were sent
        columns = googlesql.analyze(sql, statement.parameters, statement.schemas)
        assert len(set(columns)) == len(columns), sql


def comparable(rows, sql):
    """BigQuery fixes no order of JSON keys, nor of rows or strings that SQL leaves unordered."""

    def cell(text):
        if text and text.startswith("{"):
            return json.dumps(json.loads(text), sort_keys=True)
        if text and re.fullmatch(r"1\.\d+E9", text):  # a timestamp
            return str(float(text))
        return " ".join(sorted(re.split("[ ;]", text))) if text and is_loose else text

    is_loose = "STRING_AGG" in sql and "ORDER BY" not in sql
    return Counter(tuple(map(cell, row)) for row in rows)


def test_every_query_gives_the_same_rows_on_googles_evaluator(tour, googlesql):
    """The analyzer cannot tell when DuckDB reads valid SQL another way."""
    answered = [s for s in tour.statements if s.rows is not None]
    for s in answered:
        rows = googlesql.evaluate(s.sql, s.parameters, s.schemas, s.contents)
        assert comparable(rows, s.sql) == comparable(s.rows, s.sql), s.sql
    with_rows = "\n".join(s.sql for s in answered if s.rows)
    for source in ("__TABLES__", "snapshots", "events", "COLUMNS", "PARTITIONS", "JOBS"):
        assert source in with_rows


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        ("SELECT row_count AS rows FROM {}", "Syntax error"),
        ("SELECT row_count FROM {} WHERE table_id = 1", "No matching signature"),
        ("SELECT kind FROM {} GROUP BY kind, detail", "JSON"),
        ("SELECT row_count AS n, n + 1 FROM {}", "Unrecognized name"),
        ("SELECT MAX(kind) AS kind FROM {} GROUP BY table_id HAVING MAX(kind) > ''", "ggregat"),
    ],
)
def test_a_mistake_that_the_sandbox_lets_through_is_caught(tour, googlesql, mistake, complaint):
    schemas = next(s.schemas for s in tour.statements if "p.bqmeta.snapshots" in s.schemas)
    with pytest.raises(googlesql.Refused, match=complaint):
        googlesql.analyze(mistake.format("`p.bqmeta.snapshots`"), [], schemas)


def test_every_request_and_reply_fits_the_discovery_document(tour):
    assert_fits(tour.sandbox.requests)
    methods = {request.method_id for request in tour.sandbox.requests}
    assert len(methods) >= 15 and {"bigquery.jobs.cancel", "bigquery.tabledata.list"} <= methods


def test_a_wrong_request_is_caught(tour):
    sent = {request.method_id: request for request in tour.sandbox.requests}
    query, listing = sent["bigquery.jobs.query"], sent["bigquery.jobs.list"]
    assert problems(replace(query, body={**query.body, "maxBytesBilled": "1"}))
    assert problems(replace(listing, params={"fields": "jobs(statistics(load(outputRow)))"}))


def test_every_job_has_our_label_and_every_query_a_cap(tour):
    for request in tour.sandbox.requests:
        if request.method_id == "bigquery.jobs.query":
            # BigQuery's estimate for JOBS is far above what it bills, so a cap would refuse it.
            is_capped = "maximumBytesBilled" in request.body or "JOBS" in request.sql
            assert request.body["labels"] and is_capped, request.sql
        elif request.method_id == "bigquery.jobs.insert":
            job = request.body["configuration"]
            assert job["labels"] and ("load" in job or job["query"]["maximumBytesBilled"])
