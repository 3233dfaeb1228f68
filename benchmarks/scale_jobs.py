"""Adds views, built tables and jobs to a warehouse.

For every 30 tables, dbt builds 20 from three inputs each, 15 views read them, and there are 300
jobs a day. Each write has its job, and the rest are the queries of 40 accounts.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from random import Random
from typing import Any
from uuid import UUID

from scale_warehouse import LAST_RECORDED_HOUR, PROJECT, SCHEMA, TODAY, Warehouse

from airflow_bqmeta._sandbox.bigquery import BigQuerySandbox
from airflow_bqmeta._sandbox.scene import epoch_ms

LOAD_RULE = 'rules: [{tables: ["*.appended_*", "*.rebuilt_*", "*.sharded_*"], load: "on"}]\n'
INPUTS, READERS, VIEW_DATASETS = 3, 40, 10
DAYS_FOUND = 8  # of jobs, by the first run


def reference(dataset: str, table: str) -> dict[str, str]:
    return {"projectId": PROJECT, "datasetId": dataset, "tableId": table}


def job(kind: str, target: dict[str, str], place: str, end: datetime, **figures: Any) -> Any:
    times = {"startTime": str(epoch_ms(end) - 30_000), "endTime": str(epoch_ms(end))}
    return {
        "jobReference": {"location": place},
        "configuration": {kind: {"destinationTable": target}},
        "statistics": {**times, kind: figures},
    }


def views_of(tables: list[str], count: int) -> Iterator[dict[str, Any]]:
    """A third read two other views, and the rest three tables. One in fifty is materialized."""
    names = [f"{PROJECT}.views_{n % VIEW_DATASETS}.view_{n}" for n in range(count)]
    columns = ", ".join(f"COALESCE({column}, NULL) AS {column}" for column in SCHEMA)
    for number, name in enumerate(names):
        reads = [tables[(3 * number + n) % len(tables)] for n in range(3)]
        reads = names[number - 2 : number] if number % 3 == 2 else reads
        sql = " UNION ALL ".join(f"SELECT {columns} FROM `{own}`" for own in reads)
        made = {"modified": TODAY, "refreshed": None if number % 50 else TODAY}
        yield {"name": name, "sql": sql, "schema": SCHEMA, **made}


class BusyWarehouse:
    def __init__(self, sandbox: BigQuerySandbox, warehouse: Warehouse) -> None:
        self._sandbox, self._warehouse, self._random = sandbox, warehouse, Random(1)
        self._hour = LAST_RECORDED_HOUR - 24 * DAYS_FOUND - 1  # the last whose jobs were made
        appended = [name for name in warehouse.real_tables if "appended" in name]
        warehouse.scene.tables(views_of(appended, warehouse.tables // 2))
        sql = "SELECT * FROM gen.gen.plan WHERE fill NOT IN ('view', 'sharded') ORDER BY every, n"
        tables = warehouse.scene.query(sql)
        names = [(row["dataset_id"], row["name"]) for row in tables]
        written = [name for name, row in zip(names, tables, strict=True) if row["every"] < 1000]
        late, first = warehouse.late, len(written) - 2 * warehouse.tables // 3
        sources = [own for own in written[:first] if ".".join((PROJECT, *own)) not in late]
        hours = {name: row["phase"] % 24 for name, row in zip(names, tables, strict=True)}
        self._inputs = {}
        for name in written[first:]:  # an input of the same hour would come after it at times
            near = [s for s in sources if self._at(s) == self._at(name) and hours[s] != hours[name]]
            self._inputs[name] = self._random.sample(near, min(INPUTS, len(near)))
        self._read = [self._random.sample(names, len(names) // 20) for _ in range(READERS)]

    def advance(self, hour: int) -> datetime:
        now = self._warehouse.advance(hour)
        for resource in self._between(self._hour + 1, hour):
            self._sandbox._backend.runner.arrange(PROJECT, resource)  # too many to send one by one
        self._hour = hour
        return now

    def store_older_jobs(self) -> None:
        """As if runs had stored them all along: each day's writes, and every third day's reads."""
        table, days = f"`{PROJECT}.bqmeta.snapshots`", self._warehouse.days
        back = "TIMESTAMP_SECONDS(UNIX_SECONDS({}) - age * 86400)"
        times = ", ".join(map(back.format, ("snapshot_at", "creation_time", "last_modified_time")))
        rest = "snapshot_id, kind, fact, project_id, dataset_id, table_id, row_count, detail"
        since = int((TODAY + timedelta(hours=self._hour - 24)).timestamp())
        self._warehouse.scene.query(f"""
            INSERT INTO {table} (snapshot_at, creation_time, last_modified_time, {rest})
            SELECT {times}, {rest}
            FROM {table}, UNNEST(GENERATE_ARRAY({DAYS_FOUND + 1}, {days})) age
            WHERE fact = 'job' AND UNIX_SECONDS(last_modified_time) > {since}
              AND (JSON_VALUE(detail, '$.series.kind') != 'read' OR MOD(age, 3) = 0)""")

    def _between(self, first: int, last: int) -> Iterator[Any]:
        """Those that the runs from hour `first` to hour `last` of today are the first to see."""
        writes = self._warehouse.writes(first, last)
        for write in writes:
            name, end = (write["dataset_id"], write["table_id"]), write["modified"]
            facts = reference(*name), self._at(name), end
            if name in self._inputs:
                used = [reference(*own) for own in self._inputs[name]]
                figures = {"referencedTables": used, "dmlStats": {"insertedRowCount": "100"}}
                build = job("query", *facts, statementType="MERGE", **figures)
                build["configuration"]["labels"] = {"dbt_invocation_id": self._uuid()}
                yield self._by("dbt", build)
            else:
                yield self._by("loader", job("load", *facts, outputRows="100", badRecords="0"))
        hours, results = last - first + 1, reference("_results", "anon")
        reads = 10 * self._warehouse.tables * hours // 24 - len(writes)
        for n in range(reads):
            end: datetime = TODAY + timedelta(hours=first - 1 + hours * n / reads)
            name = self._random.choice(self._read[n % READERS])
            figures = {"statementType": "SELECT", "referencedTables": [reference(*name)]}
            yield self._by(
                f"reader-{n % READERS}", job("query", results, self._at(name), end, **figures)
            )

    def _at(self, name: tuple[str, str]) -> str:
        return self._warehouse.locations[int(name[0][-4:]) % 3 == 2]

    def _uuid(self) -> str:
        return str(UUID(int=self._random.getrandbits(128)))

    def _by(self, account: str, resource: Any) -> Any:
        """One reader in four is a person."""
        is_person = account[-1].isdigit() and int(account.partition("-")[2]) % 4 == 0
        domain = "acme.example" if is_person else f"{PROJECT}.iam.gserviceaccount.com"
        resource["jobReference"]["jobId"] = self._uuid()
        return resource | {"user_email": f"{account}@{domain}"}
