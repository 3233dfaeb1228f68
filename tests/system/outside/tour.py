"""Uses every command on a warehouse with one of everything, and keeps what was sent."""

import re
import threading
from dataclasses import dataclass, field
from datetime import timedelta
from unittest.mock import patch

import requests

from airflow_bqmeta._sandbox.scene import Scene, SceneError
from airflow_bqmeta.app.jobs import search
from airflow_bqmeta.app.page_writing import PageWriter
from airflow_bqmeta.app.policies import load_policy
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.client import BigQuery
from airflow_bqmeta.bigquery.connection import default_connection
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.store.pages import PageTable
from tests.app.jobs.scenes import DAY, HOUR, MINUTE, NOW, at, copy, load, query, select, store
from tests.conftest import Cli
from tests.system.outside.system_tables import SYSTEM_TABLES

OLD = NOW - 200 * DAY
RULES = (
    {"tables": "raw.orders", "load": "on"},
    {"tables": "raw.stream", "freshness": {"max_age": "1h"}},
    {"tables": "raw.events_*", "freshness": {"by": "12:00", "shard": "yesterday"}},
)
TABLE_LIST = """\
[[Project]]
ID = "p"
[[Project.Dataset]]
ID = "raw"
[[Project.Dataset.TableConfig]]
Table = "orders"
DurationThreshold = "1h"
"""
_TABLE_PATH = re.compile(r"(?:`[^`]+`\.)+INFORMATION_SCHEMA\.\w+|`[^`]+\.[^`]+`")


@dataclass
class Statement:
    sql: str
    parameters: list
    schemas: dict  # by table
    contents: dict | None = None  # by table, when the statement ran
    rows: list | None = None  # what the sandbox answered


@dataclass
class Tour:
    sandbox: object
    folder: object
    commands: set = field(default_factory=set)
    statements: list = field(default_factory=list)

    def __post_init__(self):
        self.scene, self._cli = Scene(self.sandbox.url), Cli(self.folder)
        self._schemas, self._sent = {}, []

    def take(self):
        self.sandbox.record_replies = True
        self.sandbox.before_request = self._note
        with patch.object(self.sandbox, "_work", self._keeping_contents(self.sandbox._work)):
            self._first_days()
            self._bad_day()
            self._look_back()
            self._other_routes()
        self.sandbox.before_request = None
        self._collect_replies()
        return self

    def use(self, *arguments, now=NOW):
        self.commands.add(arguments[0])
        result = self._cli(*arguments, now=now)
        assert result.exit_code in (0, 1), (arguments, result.output)
        return result

    def _first_days(self):
        scene, first = self.scene, NOW - 5 * DAY
        scene.set_clock(first)
        scene.table("p.raw.orders", 9000, first, OLD, schema={"id": "INT64", "note": "STRING"})
        scene.table("p.raw.売上 a-b", 5, first, OLD, expires=NOW + 30 * DAY)
        scene.table("p.raw.recent", type="VIEW", modified=OLD)
        for number in range(3):
            sql, error = "SELECT * FROM raw.orders", "Bad value" if number else None
            scene.table(f"p.mart.view_{number}", modified=OLD, sql=sql)
            scene.table(f"p.mart.sum_{number}", 0, OLD, sql=sql, refreshed=OLD, refresh_error=error)
        scene.table("p.raw.stream", 5, OLD, streaming_rows=3, streaming_oldest=first)
        scene.table("p.raw.dropped", 5, OLD)
        scene.table("p.eu.only", 5, OLD, location="EU")
        scene.table("p.mart.kpi", 5, first, OLD)
        days = [first - n * DAY for n in range(12)]
        parts = [{"id": f"{day:%Y%m%d}", "rows": 10, "modified": day} for day in days]
        by_day = {"schema": {"day": "DATE"}, "partitioning": {"type": "DAY", "field": "day"}}
        scene.table("p.raw.daily", 120, first, OLD, partitions=parts, **by_day)
        scene.table("p.raw.ingested", 120, first, OLD, partitions=parts, schema={"id": "INT64"})
        self._partitions = parts
        for day in days:
            scene.table(f"p.raw.events_{day:%Y%m%d}", 100, day)
        scene.table("p.raw.events_20261399", 1, OLD)
        store(scene, load("raw.orders", first - MINUTE))

        (self.folder / "bqmeta.yaml").unlink()
        self.use("init", "--project", "p", now=first)
        self._cli.policy(*RULES, timezone="Asia/Tokyo", lineage=True)
        self.use("doctor", now=first)
        expiring = {f"default{kind}ExpirationMs": str(10**10) for kind in ("Table", "Partition")}
        self._post("datasets", datasetReference={"datasetId": "bqmeta"}, **expiring)
        self.use("doctor", now=first)
        self.use("run", now=first)
        self.use("snapshot", now=NOW - DAY)

    def _bad_day(self):
        scene = self.scene
        scene.set_clock(NOW)
        scene.table("p.raw.orders", 0, at("02:01"), schema={"id": "STRING"})
        scene.table("p.mart.kpi", 6, at("03:01"))
        scene.table(f"p.raw.events_{NOW - DAY:%Y%m%d}", 100, at("01:00"))
        for name in ("daily", "ingested"):
            left = [part for place, part in enumerate(self._partitions) if place != 3]
            scene.table(f"p.raw.{name}", 110, at("02:05"), OLD, partitions=left)
        scene.drop("p.raw.dropped")
        scene.drop("p.eu")
        store(
            scene,
            load("raw.orders", at("02:00"), labels={"airflow-dag": "ingest"}),
            copy("raw.orders", "raw.backup", at("02:30")),
            query("mart.kpi", at("03:00"), "raw.orders"),
            *(select(NOW - n * MINUTE) for n in range(70)),
        )
        self.sandbox.page_size = 20
        with patch.object(search, "FEW_STRETCHES", 0):  # so that counts are kept, and read
            found = self._cli.json("run", now=NOW)["findings"]
            self.use("check", "--only", "load")
        self.sandbox.page_size = None
        for finding in found:
            recovery_of = finding.get("context", {}).get("recovery", {}).get("statement", "bq cp ")
            if "bq cp " not in recovery_of:
                self.statements.append(Statement(recovery_of, [], self._schemas_in(recovery_of)))
        self.use("mute", "raw.*", "--for", "1h", "--reason", "known")
        self.use("incidents")
        self.use("unmute", "raw.*")
        self.use("accept", "raw.orders")
        self.use("watchdog")
        self.use("doctor")

    def _look_back(self):
        self.use("check", "--tables", "raw.orders")
        self.use("check", "--tables", "raw.e*")
        self.use("check", "--tables", "raw.orders", "--only", "growth", now=NOW + 40 * DAY)
        policy = (self.folder / "bqmeta.yaml").read_text()
        self._cli.policy({"tables": "raw.still", "freshness": {"max_age": "1d"}})
        self.scene.table("p.raw.still", 1, NOW - HOUR)
        self.use("check", "--tables", "raw.still")  # asks when its data was written
        (self.folder / "bqmeta.yaml").write_text(policy)
        bigquery = BigQuery(default_connection("p"), HOUR)
        for view in ("daily", "partitions"):
            sql = bigquery.find(TableRef("p", "bqmeta", view))["view"]["query"]
            list(bigquery.query(sql, "US"))
        self.use("explain", "raw.orders")
        self.use("log", "raw.orders", "--since", "120d")
        self.use("report", "--output", "report.html")
        writer = PageWriter(Session(load_policy(self.folder / "bqmeta.yaml"), now=NOW))
        writer.write_history()
        assert PageTable(bigquery, writer.ref).overview()
        self.use("cost")
        self.use("backtest")
        (self.folder / "history.csv").write_text(self.use("history", "export").stdout, "utf-8")
        self.use("history", "import", "history.csv")
        self.scene.query(
            "CREATE TABLE p.mart.own AS SELECT * FROM p.bqmeta.daily WHERE dataset_id = 'mart'"
        )
        self.use("history", "import", "p.mart.own", "--skip-overlap")

    def _other_routes(self):
        (self.folder / "tables.toml").write_text(TABLE_LIST)
        self.use("freshness", "tables.toml")
        self.use("config", "expand", "tables.toml")
        self._cli.policy(source="api")  # and another time zone, which rewrites the view
        self.use("snapshot", now=NOW + HOUR)
        self.use("snapshot", now=NOW + timedelta(days=120))  # after a pause
        self._cli.policy(source="api", timeout="3s")
        self.sandbox.inject("queued", match="bqmeta.events")
        self.use("mute", "--list")  # cancels the query, and reads the table with no job
        self._cli.policy(source="api")
        self.sandbox.inject("incomplete")
        self.sandbox.inject(503, match="datasets.list")
        self.sandbox.deny("p", "mart")
        self._cli("check", now=NOW + timedelta(hours=2))

    def _post(self, path, **body):
        address = f"{self.sandbox.url}/bigquery/v2/projects/p/{path}"
        requests.post(address, json=body, timeout=60).raise_for_status()

    def _note(self, request):
        body = request.body or {}
        if "schema" in body:
            self._schemas[request.path.split("/")[-2], body["tableReference"]["tableId"]] = body
        if view := body.get("view"):
            self.statements.append(Statement(view["query"], [], self._schemas_in(view["query"])))
        if request.sql:
            schemas = self._schemas_in(request.sql)
            statement = Statement(request.sql, body.get("queryParameters", []), schemas)
            self.statements.append(statement)
            if not body.get("dryRun"):
                self._sent.append((statement, request))

    def _keeping_contents(self, work):
        """A run sends requests side by side, and none may come between the copy and the answer."""
        lock = threading.Lock()

        def copy_and_work(backend, call):
            with lock:
                for statement in (own for own, request in self._sent if request is call.record):
                    statement.contents = self._contents_in(statement.sql)
                return work(backend, call)

        return copy_and_work

    def _schemas_in(self, sql):
        schemas = {}
        for name in (path.replace("`", "") for path in _TABLE_PATH.findall(sql)):
            system = [fields for view, fields in SYSTEM_TABLES.items() if name.endswith(view)]
            if made := self._schemas.get(tuple(name.split(".")[1:])):
                schemas[name] = made["schema"]["fields"]
            elif system:
                schemas[name] = system[0]
            elif name.count(".") == 2:
                try:
                    schemas[name] = self.scene.control("query", sql=f"SELECT * FROM `{name}`")[
                        "fields"
                    ]
                except SceneError:
                    continue  # the statement is about to make it
        return schemas

    def _contents_in(self, sql):
        try:
            return {
                path.replace("`", ""): self.scene.query(f"SELECT * FROM {path}")
                for path in set(_TABLE_PATH.findall(sql))
            }
        except SceneError:
            return None

    def _collect_replies(self):
        pages = {}
        for request in self.sandbox.requests:
            if request.status == 200 and (request.reply or {}).get("jobComplete"):
                job_id = request.reply.get("jobReference", {}).get("jobId")
                pages.setdefault(job_id, []).extend(request.reply.get("rows", ()))
        for statement, request in self._sent:
            is_answered = request.status == 200 and request.fault != "queued"
            if is_answered and request.method_id == "bigquery.jobs.query":
                rows = pages[request.reply["jobReference"]["jobId"]]
                statement.rows = [[cell["v"] for cell in row["f"]] for row in rows]
