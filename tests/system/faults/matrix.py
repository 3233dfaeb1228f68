"""A small warehouse that can be put back as it was, and a run on it that meets a fault."""

import io
import json
import re
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import requests
from google.cloud import bigquery

from airflow_bqmeta import _deadline
from airflow_bqmeta._sandbox.scene import SceneError
from airflow_bqmeta._sandbox.slack import render
from airflow_bqmeta.bigquery import client
from airflow_bqmeta.bigquery.connection import default_connection
from airflow_bqmeta.store import table as stored_table
from tests.app.jobs.scenes import load, query, script, store

NOW = datetime(2026, 6, 10, 9, tzinfo=UTC)
MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
OLD = NOW - 200 * DAY
TIMEOUT = 10 * MINUTE
RULES = [{"tables": ["us.fresh", "us.stream", "eu.*"], "freshness": {"max_age": "12h"}}]
JOBS_AND_VIEWS = [
    {"tables": "us.loaded", "load": "on"},
    {"tables": "us.view_*", "freshness": {"max_age": "12h"}},
]
STORED = ("snapshots", "events")
HISTORY_PAGE = 30  # rows; only the history has more


class Killed(BaseException):
    """No handler of ours catches it, and no request follows it."""


class InTurn(ThreadPoolExecutor):
    """Nothing goes on meanwhile, so that request number n is the same request in every run."""

    def submit(self, *arguments):
        wait([future := super().submit(*arguments)])
        return future


class Line:
    """The client's side of the connection to BigQuery, with a clock that only a hang moves."""

    def __init__(self, monkeypatch, url):
        self.seconds, self.sent, self._url = 0.0, 0, url
        self._faults, self._dead = {}, False
        self._send = requests.adapters.HTTPAdapter.send
        monkeypatch.setattr(
            requests.adapters.HTTPAdapter, "send", lambda *a, **k: self._through(*a, **k)
        )
        for module in (_deadline, stored_table):
            monkeypatch.setattr(module, "time", self)
        monkeypatch.setattr(client, "ThreadPoolExecutor", InTurn)

    def monotonic(self):
        return self.seconds

    def sleep(self, seconds):
        self.seconds += seconds

    def reset(self, kind=None, requests=()):
        self.seconds, self.sent, self._dead = 0.0, 0, False
        self._faults = dict.fromkeys(requests, kind)

    def _through(self, adapter, request, **options):
        if self._dead:
            raise Killed
        if not request.url.startswith(self._url):
            return self._send(adapter, request, **options)
        self.sent += 1
        fault = self._faults.get(self.sent)
        if fault == "hang":
            self.seconds += options["timeout"]
            raise requests.ReadTimeout
        self._dead = fault in ("kill_before", "kill_after")
        reply = None if fault == "kill_before" else self._send(adapter, request, **options)
        if self._dead:
            raise Killed
        if reply.content and b'"jobComplete": false' in reply.content:
            self.seconds += (
                int(re.search(r"timeoutMs\D+(\d+)", f"{request.url}{request.body}")[1]) / 1000
            )
        return reply


@dataclass
class Outcome:
    exit: int | None  # None when it was killed
    statuses: dict  # by table and check
    seconds: float
    requests: list
    snapshots: list
    events: list
    posts: list

    @property
    def failures(self):
        return {key for key, status in self.statuses.items() if status == "fail"}

    @property
    def left_behind(self):
        """All that the next run can see of this one."""
        made = (r.path for r in self.requests if r.status == 200 and r.method_id.endswith("insert"))
        return (*made, *self.snapshots, *self.events)

    def admits_blindness_to(self, table):
        project, dataset, _ = table.split(".")
        places = {table, f"{project}.{dataset}.*", f"{project}.*.*"}
        unknown = (key for key, status in self.statuses.items() if status == "unknown")
        return any(place in places or check == "history" for place, check in unknown)


class Warehouse:
    """Today one table is late, one was emptied and one dropped. Another was late already."""

    def __init__(self, sandbox, scene, slack, cli, monkeypatch):
        self.sandbox, self.scene, self.slack, self.cli = sandbox, scene, slack, cli
        monkeypatch.setenv("BQMETA_SLACK_WEBHOOK_URL", slack.webhook_url)
        self.line = Line(monkeypatch, sandbox.url)
        self._client, self._saved = default_connection("p").new_client(), {}
        self.set_policy("10m")

    def set_policy(self, timeout, *, is_varied=False):
        """A varied one has losses of each kind, views, shards, jobs and a long reply."""
        self.is_varied = is_varied
        rules = [*RULES, *(JOBS_AND_VIEWS if is_varied else ())]
        self.cli.policy(*rules, timeout=timeout, **({"lineage": True} if is_varied else {}))

    def live_through_the_week(self):
        for ago in (5 * DAY, HOUR + DAY / 2):
            self._arrange(NOW - ago, is_today=False)
            self.cli("run", now=NOW - ago)
        for name in (*STORED, "daily"):
            table = self._client.get_table(f"p.bqmeta.{name}")
            rows = self.rows(name) if name in STORED else []
            self._saved[table.table_id] = table, "".join(f"{row}\n" for row in rows).encode()

    def restore(self):
        self.sandbox.reset()
        self.line.reset()
        self._arrange(NOW, is_today=True)
        self.sandbox.page_size = HISTORY_PAGE if self.is_varied else None
        if self._saved:
            self.scene.dataset("p.bqmeta")
        config = bigquery.LoadJobConfig(source_format="NEWLINE_DELIMITED_JSON")
        for table, content in self._saved.values():
            self._client.create_table(table)
            if content:
                file, size = io.BytesIO(content), len(content)
                self._client.load_table_from_file(file, table, size=size, job_config=config)

    def run(self, now=NOW, fault=None, at=()):
        """`fault` strikes the requests whose numbers are in `at`."""
        on_the_line = fault in ("hang", "kill_before", "kill_after")
        self.line.reset(fault, at if on_the_line else ())
        self.sandbox.reset_counts()
        self.slack.reset()
        self.sandbox.hang_seconds = 0  # a queued query waits on the line's clock
        for number in () if on_the_line else at:
            self.sandbox.inject(fault, at=number)
        try:
            printed = self.cli.json("run", "--all", now=now)
        except Killed:
            printed = {"exit": None, "findings": []}
        self.sandbox.clear_faults()
        return Outcome(
            printed["exit"],
            {(f["table"], f["check"]): f["status"] for f in printed["findings"]},
            self.line.seconds,
            list(self.sandbox.requests),
            *map(self.rows, STORED),
            [render(message) for message in self.slack.messages],
        )

    def rows(self, name):
        """Each row as JSON text."""
        try:
            rows = self.scene.query(f"SELECT * FROM p.bqmeta.{name}")
        except SceneError:
            return []
        return sorted(json.dumps(row, default=str, sort_keys=True) for row in rows)

    def _arrange(self, now, *, is_today):
        self.scene.set_clock(now)
        yesterday = NOW - DAY * 0.6
        tables = [
            {"name": "p.us.fresh", "rows": 100 + now.day, "modified": now - HOUR},
            {"name": "p.us.stream", "modified": OLD, "streaming_rows": 5, "streaming_oldest": now},
            {"name": "p.us.emptied", "rows": 0 if is_today else 9000, "modified": now - HOUR},
            {"name": "p.eu.late", "rows": 5, "modified": min(now, yesterday), "location": "EU"},
            {"name": "p.eu.long_late", "rows": 5, "modified": OLD},
            *([] if is_today else [{"name": "p.us.dropped", "rows": 5, "modified": OLD}]),
        ]
        self.scene.tables({"created": OLD, "schema": {"id": "INT64"}, **t} for t in tables)
        if self.is_varied:
            self._arrange_more(now, is_today=is_today)

    def _arrange_more(self, now, *, is_today):
        parts = [
            {"id": f"{day - DAY:%Y%m%d}", "rows": 9000, "modified": day}
            for back in range(12, -1, -1)
            if (day := NOW - 2 * HOUR - back * DAY) <= now
        ]
        if is_today:
            parts[-3].update(rows=100, modified=now - HOUR)
        written, sql = max(part["modified"] for part in parts), "SELECT id FROM `p.us.fresh`"
        rows = sum(part["rows"] for part in parts)
        columns = {"id": "INT64"} | ({} if is_today else {"note": "STRING"})
        tables = [
            {"name": "p.us.parted", "rows": rows, "modified": written, "partitions": parts},
            {"name": "p.us.loaded", "rows": 5, "modified": OLD},
            {"name": "p.us.altered", "rows": 5, "modified": now - HOUR, "schema": columns},
            *({"name": f"p.us.view_{n}", "modified": now - HOUR, "sql": sql} for n in "abc"),
            *(
                {"name": f"p.us.kept_{n}", "modified": OLD, "sql": sql, "refreshed": now}
                for n in "abc"
            ),
            # The table behind a view that looks late is read again, and so are its PARTITIONS.
            {"name": "p.us.view_late", "modified": OLD, "sql": "SELECT id FROM `p.us.same`"},
            {"name": "p.us.same", "rows": 5, "modified": min(now, NOW - DAY * 0.6)},
            *([] if is_today else [{"name": "p.old.t", "rows": 5, "modified": OLD}]),
            *(
                {"name": f"p.us.log_{day:%Y%m%d}", "rows": 900, "modified": day, "created": day}
                for day in (NOW - HOUR - back * DAY for back in range(9 * is_today))
            ),
        ]
        self.scene.tables({"created": OLD, "schema": {"id": "INT64"}, **t} for t in tables)
        error = "bad row" if is_today else None
        store(
            self.scene,
            load("us.loaded", now - 2 * HOUR, error=error, id=f"load_{now:%d}"),
            script(f"script_{now:%d}", now - HOUR),
            load("us.altered", now - HOUR - MINUTE, id=f"by_hand_{now:%d}")
            | {"user_email": "ana@example.com"},
            query("us.fresh", now - HOUR - MINUTE, "us.stream", id=f"query_{now:%d}")
            | {"user_email": "dbt@p.iam.gserviceaccount.com"},
        )
