"""A steady run with everything in it: partitions, views, built tables and many jobs.

python benchmarks/busy.py [--jobs 30000] [--days 8]

Of 3,000 tables, 1,000 are partitioned and are written at all hours, and dbt builds 2,000 from
three inputs each. 1,500 views read them. Each write has its job, and the rest of a day's jobs are
queries of 40 accounts. The history has 90 days of them. See docs/reference/figures.md.
"""

import argparse
from collections.abc import Iterator
from datetime import datetime, timedelta
from random import Random
from typing import Any
from uuid import UUID

from jobs import job
from scale import RUNS_A_MONTH, Run, run_bqmeta
from scale_process import print_table
from scale_warehouse import LAST_RECORDED_HOUR, PROJECT, TODAY, Warehouse
from views import make_views

from airflow_bqmeta._sandbox.bigquery import BigQuerySandbox
from airflow_bqmeta._sandbox.scene import Scene

LOAD_RULE = 'rules: [{tables: ["*.appended_*", "*.rebuilt_*", "*.sharded_*"], load: "on"}]\n'
BUILT, INPUTS, READERS, TABLES_OF_A_READER = 2000, 3, 40, 150


def reference(dataset: str, table: str) -> dict[str, str]:
    return {"projectId": PROJECT, "datasetId": dataset, "tableId": table}


class Jobs:
    def __init__(self, warehouse: Warehouse, a_day: int) -> None:
        self._warehouse, self._a_day, self._random = warehouse, a_day, Random(1)
        sql = "SELECT * FROM gen.gen.plan WHERE fill NOT IN ('view', 'sharded') ORDER BY every, n"
        tables = warehouse.scene.query(sql)
        names = [(row["dataset_id"], row["name"]) for row in tables]
        written = [name for name, row in zip(names, tables, strict=True) if row["every"] < 1000]
        late, built = warehouse.late, written[-BUILT:]
        sources = [own for own in written[:-BUILT] if ".".join((PROJECT, *own)) not in late]
        hours = {name: row["phase"] % 24 for name, row in zip(names, tables, strict=True)}
        self.inputs = {}
        for name in built:  # an input that is loaded in the same hour would come after it at times
            near = [s for s in sources if self._at(s) == self._at(name) and hours[s] != hours[name]]
            self.inputs[name] = self._random.sample(near, INPUTS)
        self._read = [self._random.sample(names, TABLES_OF_A_READER) for _ in range(READERS)]

    def between(self, first: int, last: int) -> Iterator[Any]:
        """Those that the runs from hour `first` to hour `last` of today are the first to see."""
        writes = self._warehouse.writes(first, last)
        for write in writes:
            name, end = (write["dataset_id"], write["table_id"]), write["modified"]
            facts = reference(*name), self._at(name), end
            if name in self.inputs:
                used = [reference(*own) for own in self.inputs[name]]
                figures = {"referencedTables": used, "dmlStats": {"insertedRowCount": "100"}}
                build = job("query", *facts, statementType="MERGE", **figures)
                build["configuration"]["labels"] = {"dbt_invocation_id": self._uuid()}
                yield self._by("dbt", build)
            else:
                yield self._by("loader", job("load", *facts, outputRows="100", badRecords="0"))
        hours, results = last - first + 1, reference("_results", "anon")
        reads = self._a_day * hours // 24 - len(writes)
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


def store_older_jobs(warehouse: Warehouse, now: datetime, days: int) -> None:
    """As if runs had stored them all along: each day's writes, and each reader every third day."""
    table, back = (
        f"`{PROJECT}.bqmeta.snapshots`",
        "TIMESTAMP_SECONDS(UNIX_SECONDS({}) - age * 86400)",
    )
    times = ", ".join(map(back.format, ("snapshot_at", "creation_time", "last_modified_time")))
    last_day = f"UNIX_SECONDS(last_modified_time) > {int(now.timestamp()) - 86400}"
    warehouse.scene.query(f"""
        INSERT INTO {table} (snapshot_at, creation_time, last_modified_time, snapshot_id, kind,
          fact, project_id, dataset_id, table_id, row_count, detail)
        SELECT {times}, snapshot_id, kind, fact, project_id, dataset_id, table_id, row_count, detail
        FROM {table}, UNNEST(GENERATE_ARRAY({days + 1}, {warehouse.days})) age
        WHERE fact = 'job' AND {last_day}
          AND (JSON_VALUE(detail, '$.series.kind') != 'read' OR MOD(age, 3) = 0)""")


def figures_of(name: str, run: Run) -> tuple[object, ...]:
    used = f"{run.usage.cpu_seconds:.1f} s", f"{run.usage.peak_mb:.0f} MB"
    monthly = f"{run.bytes_billed * RUNS_A_MONTH / 2**40:.2f} TiB"
    return name, run.requests["base"], run.requests["confirming"], *used, monthly


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=30_000, help="a day")
    parser.add_argument("--days", type=int, default=8, help="of jobs that the first run finds")
    arguments, rows = parser.parse_args(), []
    with BigQuerySandbox() as sandbox:
        warehouse = Warehouse(Scene(sandbox.url), 3000, 60, partitioned=1000)
        warehouse.build()
        tables = [name for name in warehouse.real_tables if "appended" in name]
        make_views(warehouse.scene, tables, 1500, TODAY)
        jobs, first = Jobs(warehouse, arguments.jobs), LAST_RECORDED_HOUR - 24 * arguments.days
        runs = {
            "The first with views and jobs": "",
            "Steady": "",
            "The first with `load`": LOAD_RULE,
            "Steady, with `load`": LOAD_RULE,
        }
        for hour, (name, rules) in enumerate(runs.items(), LAST_RECORDED_HOUR + 1):
            now = warehouse.advance(hour)
            for resource in jobs.between(first, hour):
                sandbox._backend.runner.arrange(PROJECT, resource)  # too many to send one by one
            run, first = run_bqmeta(sandbox, now, "run", rules=rules), hour + 1
            errors = [f for f in run.printed["findings"] if f["severity"] == "error"]
            if {f["table"] for f in errors if f["check"] != "load"} != warehouse.late:
                wrong = [f for f in errors if f["table"] not in warehouse.late]
                raise SystemExit(f"Wrong findings: {run.printed['summary']}, {wrong[:3]}")
            if not rows:
                store_older_jobs(warehouse, now, arguments.days)
            rows.append(figures_of(name, run))
        for word in ("rebuilt", "appended"):
            model = next(".".join(own) for own in jobs.inputs if word in own[1])
            gate = run_bqmeta(sandbox, now, "check", "--tables", model)
            rows.append((*figures_of(f"A gate on {model}", gate)[:-1], ""))
    print_table(("Run", "Requests", "Confirming", "CPU", "Peak memory", "A month of these"), rows)


if __name__ == "__main__":
    main()
