"""Lives the same days on our sandbox and on another BigQuery emulator, and compares the findings.

python benchmarks/scale_emulator.py http://127.0.0.1:9050

The other emulator must start empty, keep table metadata as BigQuery does, and stop its clock on
`POST /_clock?ms=<epoch ms>`. Exits 1 if any command's findings differ.
"""

from __future__ import annotations

import argparse
import io
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import requests
from click.testing import CliRunner
from google.cloud import bigquery

from airflow_bqmeta._sandbox.bigquery import BigQuerySandbox
from airflow_bqmeta._sandbox.scene import epoch_ms
from airflow_bqmeta._sandbox.slack import SlackStandIn, render
from airflow_bqmeta.bigquery.connection import default_connection
from airflow_bqmeta.cli import bqmeta

START = datetime(2026, 6, 1, tzinfo=UTC)
HEALTHY_DAYS = 10
HOUR, DAY = timedelta(hours=1), timedelta(days=1)
POLICY = """\
projects: [acme]
timezone: Asia/Tokyo
lineage: false  # the other emulator's JOBS view lacks columns that BigQuery documents
rules:
  - {tables: raw.deadline, freshness: {by: "12:00"}}
  - {tables: raw.banded, growth: {method: band, days: 5, margin: 0.01}}
  - {tables: "web.events_*", freshness: {by: "12:00", shard: today}}
"""
# What each table gains on the bad day, where it had about 200 rows a day. None: no load.
BAD_DAY = {"healthy": 200, "short": 9, "stalled": None, "deadline": None, "banded": 900}

Result = tuple[str, dict]


class Days:
    def __init__(self, url: str, set_clock: Callable[[datetime], object], folder: Path) -> None:
        os.environ["BIGQUERY_EMULATOR_HOST"] = url
        self._client, self._set_clock = default_connection("acme").new_client(), set_clock
        self._config = folder / "bqmeta.yaml"
        self._config.write_text(POLICY)

    def live(self) -> Iterator[Result]:
        self._set_clock(START)
        for name in ("raw", "web"):
            self._client.create_dataset(name)
        self._load("raw.dropped", 50)
        self._load("raw.altered", 50, ("n", "note"))
        self._load("raw.emptied", 5000)
        for number in range(HEALTHY_DAYS):
            day = START + number * DAY
            self._set_clock(day + HOUR)
            for name in (*(f"raw.{name}" for name in BAD_DAY), f"web.events_{day:%Y%m%d}"):
                self._load(name, 200 + number % 3)
            yield self._use(day + 8 * HOUR, "snapshot" if number else "run")

        day = START + HEALTHY_DAYS * DAY
        self._set_clock(day + HOUR)
        for name, rows in BAD_DAY.items():
            if rows:
                self._load(f"raw.{name}", rows)
        self._load("raw.emptied", 1, write_disposition="WRITE_TRUNCATE")
        self._load("raw.altered", 50, write_disposition="WRITE_TRUNCATE")
        self._client.delete_table("raw.dropped")
        now = day + 8 * HOUR
        yield self._use(now, "check", "--all")
        yield self._use(now, "run", "--all")
        yield self._use(now + HOUR, "mute", "raw.short", "--for", "1d", "--reason", "known")
        yield self._use(now + 2 * HOUR, "run")
        yield self._use(now + 2 * HOUR, "backtest")

    def _load(
        self, name: str, rows: int, columns: tuple[str, ...] = ("n",), **options: str
    ) -> None:
        config = bigquery.LoadJobConfig(
            schema=[bigquery.SchemaField(column, "INTEGER") for column in columns],
            source_format="NEWLINE_DELIMITED_JSON",
            **options,
        )
        # No cell is NULL, since the other emulator counts bytes for those and BigQuery does not.
        content = f"{json.dumps(dict.fromkeys(columns, 1))}\n".encode() * rows
        self._client.load_table_from_file(
            io.BytesIO(content), name, size=len(content), job_config=config
        ).result()

    def _use(self, now: datetime, *arguments: str) -> Result:
        self._set_clock(now)
        options = ["--config", str(self._config), "--format", "json", "--now", now.isoformat()]
        with SlackStandIn() as slack:
            env = {name: None for name in os.environ if name.startswith("BQMETA_")}
            env["BQMETA_SLACK_WEBHOOK_URL"] = slack.webhook_url
            done = CliRunner().invoke(
                bqmeta, [*arguments, *options], env=env, catch_exceptions=False
            )
        printed = json.loads(done.stdout) if done.stdout else {"error": done.stderr}
        posts = [render(message) for message in slack.messages]
        return f"{now:%d %b %H:%M} {arguments[0]}", {
            **printed,
            "exit": done.exit_code,
            "posts": posts,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="of the other emulator")
    url = parser.parse_args().url

    def set_their_clock(now: datetime) -> None:
        requests.post(f"{url}/_clock", params={"ms": epoch_ms(now)}, timeout=60).raise_for_status()

    with tempfile.TemporaryDirectory() as folder, BigQuerySandbox() as sandbox:
        theirs = list(Days(url, set_their_clock, Path(folder)).live())
        ours = list(Days(sandbox.url, sandbox.set_clock, Path(folder)).live())
    for (step, mine), (_, other) in zip(ours, theirs, strict=True):
        print(f"{step}: {'the same' if mine == other else 'DIFFERENT'}; {mine.get('summary', '')}")
        for key in (key for key in {**mine, **other} if mine.get(key) != other.get(key)):
            for side, a, b in (("ours", mine, other), ("theirs", other, mine)):
                items = a.get(key) if isinstance(a.get(key), list) else [a.get(key)]
                shared = b.get(key) if isinstance(b.get(key), list) else []
                print(
                    *(f"  {side}, {key}: {item}" for item in items if item not in shared), sep="\n"
                )
    sys.exit(ours != theirs)


if __name__ == "__main__":
    main()
