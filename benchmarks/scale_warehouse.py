"""Fills a sandbox with a warehouse, and with the history that hourly runs would have left of it."""

from __future__ import annotations

import json
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import requests

from airflow_bqmeta._sandbox.scene import Scene
from airflow_bqmeta.model.periods import Period
from airflow_bqmeta.model.schemas import RESTATE_SECONDS, digest_of
from airflow_bqmeta.model.slices import Partitioning
from airflow_bqmeta.store.snapshots import SNAPSHOTS
from airflow_bqmeta.store.table import FORMAT, FORMAT_LABEL

PROJECT = "acme-prod"
TODAY = datetime(2026, 6, 10, tzinfo=ZoneInfo("Asia/Tokyo"))
# Of every 100 tables: how many, the hours between their loads, and how they are filled.
MIX = (
    (55, 24, "appended"),
    (10, 24, "rebuilt"),
    (5, 1, "appended"),
    (4, 168, "appended"),
    (1, 24, "sharded"),
    (20, 10**6, "static"),
    (5, 10**6, "view"),
)
LATE_ONE_IN = 200  # these daily tables have missed today's load
SHARDS = 120
PARTITIONS = 365
PARTITIONING = {"type": "DAY", "field": "column_2"}
SCHEMA = {f"column_{n}": ("INT64", "STRING", "TIMESTAMP")[n % 3] for n in range(12)}
LAST_RECORDED_HOUR = 10


@dataclass(frozen=True)
class Warehouse:
    """Load number `k` of a table comes at hour `k * every + phase` of the history."""

    scene: Scene
    tables: int
    datasets: int
    days: int = 90
    partitioned: int = 0  # of the daily tables. Their loads are spread over the day
    most_shards: int = 3000  # in the largest family
    locations: tuple[str, str] = ("US", "asia-northeast1")  # the second has a third

    @property
    def start(self) -> datetime:
        return TODAY - timedelta(days=self.days)

    @property
    def late(self) -> set[str]:
        rows = self.scene.query("SELECT dataset_id, name FROM gen.gen.plan WHERE late")
        return {f"{PROJECT}.{row['dataset_id']}.{row['name']}" for row in rows}

    @property
    def real_tables(self) -> list[str]:
        """All but the views, with each family's newest shard."""
        states = self._states_sql(LAST_RECORDED_HOUR, LAST_RECORDED_HOUR, "fill != 'view'")
        return [f"{PROJECT}.{r['dataset_id']}.{r['table_id']}" for r in self.scene.query(states)]

    def writes(self, first: int, last: int) -> list[dict]:
        """The loads that the runs from hour `first` to hour `last` of today saw."""
        states = self._states_sql(first, last, "loaded")
        return self.scene.query(f"SELECT dataset_id, table_id, modified FROM ({states})")

    def build(self) -> None:
        self.scene.set_clock(TODAY + timedelta(hours=LAST_RECORDED_HOUR))
        self.scene.dataset("gen.gen")
        for number in range(self.datasets):
            self.scene.dataset(f"{PROJECT}.dataset_{number:04}", self.locations[number % 3 == 2])
        self._plan()
        self._arrange(self._old_shards_sql())
        self._arrange(self._states_sql(LAST_RECORDED_HOUR, LAST_RECORDED_HOUR, "TRUE"))
        self._record_history()

    def advance(self, hour: int) -> datetime:
        """Make the loads of the hour before `hour` today, and give that time."""
        now = TODAY + timedelta(hours=hour)
        self.scene.set_clock(now)
        self._arrange(self._states_sql(hour, hour, "loaded"))
        return now

    def _plan(self) -> None:
        kinds = [f"'{every} {fill}'" for count, every, fill in MIX for _ in range(count)]
        self.scene.query(f"""
            CREATE TABLE gen.gen.plan AS
            SELECT n, dataset_id, every, fill, 1000 + 10 * MOD(n * 7919, 50021) AS step,
              IF(partitioned, MOD(n, 24), MOD(2 + MOD(n * 31, 7) + 24 * MOD(n, 7), every)) AS phase,
              partitioned,
              every = 24 AND MOD(n, {LATE_ONE_IN}) = 0 AS late,
              CONCAT(fill, '_table_', CAST(n AS STRING), IF(fill = 'sharded', '_*', '')) AS name
            FROM (
              SELECT n, is_daily AND COUNTIF(is_daily) OVER (ORDER BY n) <= {self.partitioned}
                  AS partitioned,
                CAST(SPLIT(kind, ' ')[OFFSET(0)] AS INT64) AS every,
                SPLIT(kind, ' ')[OFFSET(1)] AS fill,
                CONCAT('dataset_', LPAD(CAST(DIV(n * {self.datasets}, {self.tables}) AS STRING),
                  4, '0')) AS dataset_id
              FROM (
                SELECT n, [{", ".join(kinds)}][OFFSET(MOD(n * 37, 100))] AS kind,
                  MOD(n * 37, 100) < {MIX[0][0]} AND MOD(n, {LATE_ONE_IN}) > 0 AS is_daily
                FROM UNNEST(GENERATE_ARRAY(0, {self.tables - 1})) n
              )
            )""")

    def _states_sql(self, first: int, last: int, condition: str) -> str:
        """Each table as the runs from hour `first` to hour `last` of today saw it."""
        today = self.days * 24
        return self._loads_sql(f"""
            SELECT * EXCEPT (k), IF(late, LEAST(k, {self.days - 1}), k) AS k
            FROM (
              SELECT plan.*, hour, DIV(hour - phase - 1 + every, every) - 1 AS k,
                every < 1000 AND MOD(hour - phase - 1 + every, every) = 0
                  AND NOT (late AND hour > {today}) AS loaded
              FROM gen.gen.plan, UNNEST(GENERATE_ARRAY({today + first}, {today + last})) hour
            ) WHERE {condition}""")

    def _old_shards_sql(self, youngest: int = 1) -> str:
        oldest = max(self.most_shards, SHARDS)
        return self._loads_sql(f"""
            SELECT plan.*, {self.days} - age AS k
            FROM gen.gen.plan, UNNEST(GENERATE_ARRAY({youngest}, {oldest})) age
            WHERE fill = 'sharded' AND age < IF(n < 100, {self.most_shards}, {SHARDS})""")

    def _loads_sql(self, loads: str) -> str:
        start = int(self.start.timestamp())
        mixed = "MOD(n * 7919 + (k + 5000) * 104729, 1000003)"
        return f"""
            SELECT *, IF(fill IN ('rebuilt', 'sharded'),
              TIMESTAMP_SUB(modified, INTERVAL 20 SECOND),
              TIMESTAMP_SECONDS({start} - 40000000)) AS created
            FROM (
              SELECT *, IF(fill = 'view', 'VIEW', 'TABLE') AS table_type,
                IF(fill = 'sharded', REPLACE(name, '*', FORMAT_DATE('%Y%m%d',
                  DATE_ADD(DATE '{self.start.date()}', INTERVAL k DAY))), name) AS table_id,
                TIMESTAMP_SECONDS({start} + IF(every > 1000, -30000000,
                  (k * every + phase) * 3600 + 600 + MOD(noise, 1800))) AS modified,
                CASE fill WHEN 'view' THEN 0 WHEN 'static' THEN step
                  ELSE step * IF(fill = 'sharded', 1, k + 400) + MOD(noise, DIV(step, 20))
                END AS row_total
              FROM (SELECT *, MOD({mixed} * {mixed}, 1000003) AS noise FROM ({loads}))
            )"""

    def _partitions_sql(self, states: str) -> str:
        """Load number `k` of a partitioned table is the partition of the day before."""
        loads = self._loads_sql(f"""
            SELECT plan.*, k
            FROM gen.gen.plan plan JOIN (SELECT n, k AS last FROM ({states})) USING (n),
              UNNEST(GENERATE_ARRAY({self.days - PARTITIONS}, last)) k
            WHERE partitioned""")
        return f"""
            SELECT dataset_id, name, k, phase, modified, step + MOD(noise, DIV(step, 20)) AS held,
              FORMAT_DATE('%Y%m%d', DATE_ADD(DATE '{self.start.date()}', INTERVAL k - 1 DAY)) AS id
            FROM ({loads})"""

    def _tables(self, states: str) -> list[dict]:
        """The rest of a partitioned table's rows have no date."""
        partitions = defaultdict(list)
        for row in self.scene.query(f"{self._partitions_sql(states)} ORDER BY k"):
            part = {"id": row["id"], "rows": row["held"], "modified": row["modified"]}
            partitions[f"{PROJECT}.{row['dataset_id']}.{row['name']}"].append(part)
        tables = self.scene.query(f"""
            SELECT CONCAT('{PROJECT}.', dataset_id, '.', table_id) AS name, row_total AS `rows`,
              modified, created, table_type AS type FROM ({states})""")
        for table in tables:
            table["schema"] = SCHEMA
            if table["type"] == "VIEW":
                table["sql"] = "SELECT 1"
            if own := partitions.get(table["name"]):
                undated = {"id": "__NULL__", "rows": table["rows"] - sum(p["rows"] for p in own)}
                table.update(partitions=[undated, *own], partitioning=PARTITIONING)
        return tables

    def _arrange(self, states: str) -> None:
        self.scene.tables(self._tables(states))

    def _record_history(self) -> None:
        self.scene.dataset(f"{PROJECT}.bqmeta")
        self._create_snapshots()
        start, today = int(self.start.timestamp()), self.days * 24
        # Today's full read is left to the first measured run.
        full = f"(MOD(hour, 24) = 0 AND hour < {today})"
        insert = f"""
            INSERT INTO `{PROJECT}.bqmeta.snapshots` (snapshot_at, snapshot_id, project_id,
              dataset_id, kind, table_id, table_type, creation_time, last_modified_time, row_count,
              size_bytes, shard_count, slice_id)
            SELECT TIMESTAMP_SECONDS({start} + hour * 3600), LPAD(CAST(hour AS STRING), 16, '0'),
              '{PROJECT}', dataset_id,"""
        states = self._states_sql(-today, LAST_RECORDED_HOUR, f"loaded OR {full}")
        self.scene.query(f"""{insert} IF(fill = 'sharded', 'slice', 'table'), name, table_type,
              created, modified, row_total, row_total * 100, NULL,
              IF(fill = 'sharded', RIGHT(table_id, 8), NULL) FROM ({states})""")
        totals = f"""
            SELECT name, k, SUM(row_total) OVER (PARTITION BY name ORDER BY k) AS held,
              COUNT(*) OVER (PARTITION BY name ORDER BY k) AS shards
            FROM ({self._old_shards_sql(0)})"""
        self.scene.query(f"""{insert} 'table', name, table_type, created, modified, held,
              held * 100, shards, NULL FROM ({states}) JOIN ({totals}) USING (name, k)""")
        self.scene.query(f"""{insert} IF({full}, 'full', 'delta'), {", ".join(["NULL"] * 8)}
            FROM (SELECT DISTINCT dataset_id FROM gen.gen.plan),
              UNNEST(GENERATE_ARRAY(0, {today + LAST_RECORDED_HOUR})) hour""")
        self._record_schemas()
        self._record_partitions()

    def _record_partitions(self) -> None:
        states = self._states_sql(LAST_RECORDED_HOUR, LAST_RECORDED_HOUR, "partitioned")
        start = int(self.start.timestamp())
        seen = f"""
            SELECT *, TIMESTAMP_SECONDS({start} + GREATEST(k * 24 + phase + 1, 0) * 3600) AS seen,
              SUM(held) OVER (PARTITION BY name ORDER BY k) AS total
            FROM ({self._partitions_sql(states)})"""
        insert = f"""
            INSERT INTO `{PROJECT}.bqmeta.snapshots` (snapshot_at, snapshot_id, project_id,
              dataset_id, table_id, kind, last_modified_time, row_count, size_bytes, slice_id,
              fact, detail)
            SELECT seen, '0', '{PROJECT}', dataset_id, name,"""
        self.scene.query(f"""{insert} 'slice', modified, held, held * 100, id, NULL, NULL
            FROM ({seen})""")
        facts = json.dumps(Partitioning(Period.DAY, PARTITIONING["field"], 0).to_json())[:-1]
        self.scene.query(f"""{insert} 'fact', NULL, NULL, NULL, NULL, 'partitioning',
              PARSE_JSON(CONCAT('{facts}',
              ', "rows": ', CAST(total AS STRING),
              ', "modified": ', CAST(UNIX_SECONDS(modified) AS STRING), '}}'))
            FROM ({seen}) WHERE k >= -1""")

    def _record_schemas(self) -> None:
        columns = {name: f"{kind} NULLABLE" for name, kind in SCHEMA.items()}
        detail = json.dumps({"digest": digest_of(columns), "changes": [], "columns": columns})
        start, end = int(self.start.timestamp()), int(TODAY.timestamp())
        self.scene.query(f"""
            INSERT INTO `{PROJECT}.bqmeta.snapshots`
              (snapshot_at, snapshot_id, project_id, dataset_id, kind, fact, table_id, detail)
            SELECT TIMESTAMP_SECONDS(second), '0', '{PROJECT}', dataset_id, 'fact', 'schema', name,
              PARSE_JSON('{detail}')
            FROM gen.gen.plan, UNNEST(GENERATE_ARRAY({start}, {end}, {RESTATE_SECONDS})) second""")

    def _create_snapshots(self) -> None:
        column, grain = SNAPSHOTS.partitioning
        table = {
            "tableReference": {"tableId": SNAPSHOTS.name},
            "schema": {"fields": SNAPSHOTS.schema()},
            "timePartitioning": {"type": grain, "field": column},
            "labels": {FORMAT_LABEL: str(FORMAT)},
        }
        address = f"{self.scene.url}/bigquery/v2/projects/{PROJECT}/datasets/bqmeta/tables"
        requests.post(address, json=table, timeout=60).raise_for_status()
