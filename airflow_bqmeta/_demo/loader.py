"""Makes the shop's writes in a sandbox, with the history that bqmeta would have kept of them."""

import csv
import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, time, timedelta
from pathlib import Path
from typing import Any

import yaml

from airflow_bqmeta._demo.processes import DemoError
from airflow_bqmeta._demo.shop import (
    ANALYST,
    LOCATIONS,
    PROJECT,
    VIEWS,
    PlantedFault,
    policy_source,
    table_with,
)
from airflow_bqmeta._demo.writes import PAST_DAYS, PlannedWrite, shop_writes
from airflow_bqmeta._sandbox.scene import Scene, epoch_ms
from airflow_bqmeta.app import checking, history_files, run
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.connection import Connection, emulator_connection
from airflow_bqmeta.destinations.slack import Slack
from airflow_bqmeta.files.csv_history import CsvOptions
from airflow_bqmeta.model.findings import Finding
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.results import keep_all
from airflow_bqmeta.model.time import ONE_DAY
from airflow_bqmeta.policy.document import read_policy
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.plan import Plan
from airflow_bqmeta.policy.policy import Policy

# In the checkout this is a link to dags/, and a wheel holds the files themselves.
EXAMPLE_DAGS = Path(__file__).with_name("example-dags")

_SNAPSHOT_HOURS = (0, 8, 16)
_HISTORY_COLUMNS = (
    "snapshot_at dataset_id table_id creation_time last_modified_time row_count size_bytes "
    "partition_id"
)
_BYTES_PER_ROW = 420
_JOB_TIME = timedelta(seconds=40)


class ShopLoader:
    def __init__(self, sandbox_url: str, now: datetime) -> None:
        self.now = now
        self.policy = read_policy(policy_source(now))
        self._scene = Scene(sandbox_url)
        self._calendar = calendar = self.policy.calendar
        self._midnight = calendar.at(calendar.day_of(now))
        self._writes = shop_writes(calendar.day_of(now), calendar)
        self._made: set[PlannedWrite] = set()

    def install_dags(self, folder: Path, dag_ids: Sequence[str] = ("*",)) -> None:
        """The example DAGs as they are, with the shop's policy in place of theirs."""
        policy = yaml.safe_dump(dict(self.policy.document), sort_keys=False)
        (folder / "bqmeta.yaml").write_text(policy, encoding="utf-8")
        for dag_id in dag_ids:
            for file in EXAMPLE_DAGS.glob(f"{dag_id}.py"):
                shutil.copyfile(file, folder / file.name)

    def session(self, now: datetime | None = None, policy: Policy | None = None) -> Session:
        return Session(policy or self.policy, self._connect, now=now)

    def fill(self, slack_webhook_url: str) -> None:
        """Import six healthy weeks as a history, make a first run last night, then load today."""
        night = self._midnight
        self._scene.set_clock(night)
        for view in VIEWS:
            self._scene.table(f"{PROJECT}.{view}", type="VIEW", modified=night - 300 * ONE_DAY)
        self._make([write for write in self._known_writes() if write.at <= night])
        with tempfile.TemporaryDirectory() as scratch:
            self._write_history(file := Path(scratch, "history.csv"))
            history_files.import_history(self.session(night), str(file), CsvOptions())
        first = run.run_and_tell(self.session(night), [Slack.connect(slack_webhook_url)])
        alarms = [f"{f.table} {f.message}" for f in first.result.problems]
        if alarms or first.delivery_error:
            raise DemoError(f"Last night's run was not clean: {first.delivery_error or alarms}")
        self._scene.set_clock(None)
        self._scene.drop(table_with(PlantedFault.DROPPED))
        self.catch_up(self.now)

    def band_finding(self) -> Finding:
        """The finding that a fixed band on the growth rate gives for the half-sized load."""
        table = table_with(PlantedFault.HALF_LOAD)
        policy = read_policy(
            {**self.policy.document, "rules": [{"tables": table, "growth": "band"}]}
        )
        plan = Plan(policy, ["growth"], [Pattern(table)])
        return checking.check(self.session(self.now, policy), plan, keep_all).findings[0]

    def catch_up(self, now: datetime | None = None) -> None:
        """Make the writes whose time has come."""
        now = now or datetime.now(UTC)
        self._make([w for w in self._writes if w.at <= now and w not in self._made])

    def add_late_rows(self, name: str, rows: int) -> None:
        last = max((w for w in self._made if w.name == name), key=lambda write: write.at)
        self._make([replace(last, at=datetime.now(UTC), rows=last.rows + rows, loaded=rows)])

    def _known_writes(self) -> list[PlannedWrite]:
        return [
            write for write in self._writes if write.table.fault is not PlantedFault.SHORT_SHARD
        ]

    def _make(self, writes: Sequence[PlannedWrite]) -> None:
        self._scene.tables(map(_table, {write.name: write for write in writes}.values()))
        for write in writes:
            self._scene.job(_job(write))
        self._made.update(writes)

    def _write_history(self, file: Path) -> None:
        today = self._calendar.day_of(self.now)
        days = [today - back * ONE_DAY for back in range(PAST_DAYS, 0, -1)]
        moments = [self._calendar.at(day, time(hour)) for day in days for hour in _SNAPSHOT_HOURS]
        writes = self._known_writes()
        with file.open("w", encoding="utf-8", newline="") as out:
            rows = csv.writer(out)
            rows.writerow(_HISTORY_COLUMNS.split())
            for moment in moments:
                for w in {write.name: write for write in writes if write.at <= moment}.values():
                    names = TableRef.parse(w.name)[1:]
                    rows.writerow((moment, *names, w.created, w.at, w.rows, _size(w), ""))
                    rows.writerows(
                        (moment, *names, w.created, at, n, n * _BYTES_PER_ROW, f"{day:%Y%m%d}")
                        for day, n, at in w.partitions
                    )

    def _connect(self, project: str) -> Connection:
        os.environ["no_proxy"] = "*"  # a proxy cannot reach our loopback
        return emulator_connection(project, self._scene.url)


def _size(write: PlannedWrite) -> int:
    return write.rows * _BYTES_PER_ROW


def _location(write: PlannedWrite) -> str:
    return LOCATIONS.get(TableRef.parse(write.name).dataset, "US")


def _table(write: PlannedWrite) -> dict[str, Any]:
    partitions = [
        {"id": f"{day:%Y%m%d}", "rows": rows, "size": rows * _BYTES_PER_ROW, "modified": at}
        for day, rows, at in write.partitions
    ]
    return {
        "partitions": partitions or None,
        "name": write.name,
        "rows": write.rows,
        "size": _size(write),
        "modified": write.at,
        "created": write.created,
        "expires": write.expires,
        "schema": dict.fromkeys(write.columns, "STRING"),
        "location": _location(write),
    }


def _job(write: PlannedWrite) -> dict[str, Any]:
    """The job that made the write, labelled as Airflow's BigQuery operators label theirs."""
    table, ref = write.table, TableRef.parse(write.name)
    target = {
        "destinationTable": _reference(write.name),
        "writeDisposition": "WRITE_TRUNCATE" if table.fill == "replace" else "WRITE_APPEND",
    }
    figures: dict[str, Any]
    if table.inputs:
        kind, user, dag = "query", "dbt", "marts"
        target["query"] = f"SELECT * FROM {', '.join(table.inputs)}"
        sources = [_reference(name) for name in table.inputs]
        figures = {"statementType": "SELECT", "referencedTables": sources}
    else:
        kind, user, dag = "load", "loader", f"load_{ref.dataset}"
        figures = {"outputRows": str(write.loaded), "badRecords": str(write.skipped)}
        figures["outputBytes"] = str(write.loaded * _BYTES_PER_ROW)
    started, ended = str(epoch_ms(write.at - _JOB_TIME)), str(epoch_ms(write.at))
    task = table.name.partition(".")[2].rstrip("_*")
    is_by_hand = table.fault is PlantedFault.SCRATCH
    return {
        "jobReference": {"projectId": PROJECT, "location": _location(write)},
        "user_email": ANALYST if is_by_hand else f"{user}@{PROJECT}.iam.gserviceaccount.com",
        "configuration": {
            "jobType": kind.upper(),
            "labels": {} if is_by_hand else {"airflow-dag": dag, "airflow-task": task},
            kind: target,
        },
        "statistics": {
            "creationTime": started,
            "startTime": started,
            "endTime": ended,
            kind: figures,
        },
    }


def _reference(name: str) -> dict[str, str]:
    keys = ("projectId", "datasetId", "tableId")
    return dict(zip(keys, TableRef.parse(name, PROJECT), strict=True))
