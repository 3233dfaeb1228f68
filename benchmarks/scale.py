"""What each interface costs the client and the bill. See docs/reference/figures.md.

python benchmarks/scale.py [PART ...] [--tables N]
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from datetime import datetime

from scale_bqmeta import (
    COSTS,
    Run,
    TimedSandbox,
    home,
    require_right_answer,
    run_bqmeta,
    run_program,
    run_task,
)
from scale_files import measure_files
from scale_jobs import LOAD_RULE, BusyWarehouse
from scale_pages import measure_pages
from scale_process import BQMETA, print_table
from scale_warehouse import LAST_RECORDED_HOUR, PROJECT, Warehouse

from airflow_bqmeta._sandbox.scene import Scene

RUNS_A_MONTH, DOLLARS_A_TIB = 730, 6.25
LATENCY = 0.3  # long enough that requests which are made together overlap
TBLMONIT = f"""\
[[FlexProject]]
ID = "{PROJECT}"
[[FlexProject.FlexDataset]]
ID = "^dataset_"
[[FlexProject.FlexDataset.FlexTableConfig]]
Table = "^appended_"
DurationThreshold = "200h"
"""
Runs = Iterator[tuple[str, Run]]


def hourly_runs(sandbox: TimedSandbox, warehouse: Warehouse, hours: Iterator[datetime]) -> Runs:
    for name in ("`run`, the day's first", "`run`"):
        now = next(hours)
        yield name, require_right_answer(run_bqmeta(sandbox, now, "run"), warehouse)
    yield "`check` of one table", run_bqmeta(sandbox, now, "check", "--tables", min(warehouse.late))


def tasks(sandbox: TimedSandbox, warehouse: Warehouse, hours: Iterator[datetime]) -> Runs:
    run_task(sandbox, next(hours), "monitor")  # its first run makes its page's table
    yield "The monitor's task", run_task(sandbox, next(hours), "monitor")
    yield "The snapshot's task", run_task(sandbox, now := next(hours), "snapshot")
    yield "A gate on one table", run_task(sandbox, now, "gate", min(warehouse.late))
    yield "A sensor's look", run_task(sandbox, now, "sensor", min(warehouse.late))


def commands(sandbox: TimedSandbox, warehouse: Warehouse, hours: Iterator[datetime]) -> Runs:
    now, folder, late = next(hours), home()[0], min(warehouse.late)
    (folder / "tblmonit.toml").write_text(TBLMONIT)
    (folder / "new.yaml").unlink(missing_ok=True)
    for name, rest in {
        **dict.fromkeys(("snapshot", "check", "doctor", "report", "cost", "incidents"), ""),
        "watchdog": "",
        "init": f"--project {PROJECT} --config new.yaml",
        "explain": late,
        "log": late,
        "mute": f"{late} --for 1h --reason known",
        "unmute": late,
        "accept": f"{late} --reason known",
        "freshness": "tblmonit.toml",
    }.items():
        yield f"`{name}`", run_bqmeta(sandbox, now, name, *rest.split())
    for command in ("config validate", "config expand tblmonit.toml"):
        name = " ".join(command.split()[:2])
        yield f"`{name}`", run_program(sandbox, *BQMETA, *command.split())


def report(title: str, runs: dict[str, Run]) -> None:
    print(f"{title}\n")
    print_table(("Interface", *COSTS), [(name, *run.costs) for name, run in runs.items()])
    a_day = runs["`run`, the day's first"].bytes_billed + 23 * runs["`run`"].bytes_billed
    tib = a_day / 24 * RUNS_A_MONTH / 2**40
    print(f"Run hourly: {tib:.3f} TiB a month, or ${tib * DOLLARS_A_TIB:.2f}\n", flush=True)


def hours_of(warehouse: Warehouse | BusyWarehouse, first: int = 1) -> Iterator[datetime]:
    return map(warehouse.advance, range(LAST_RECORDED_HOUR + first, 24))


def built(sandbox: TimedSandbox, tables: int, partitioned: int = 0) -> Warehouse:
    datasets = max(tables // 100, min(tables // 50, 60))
    warehouse = Warehouse(Scene(sandbox.url), tables, datasets, partitioned=partitioned)
    warehouse.build()
    sandbox.latency = LATENCY
    return warehouse


def measure_interfaces(tables: int) -> None:
    with TimedSandbox() as sandbox:
        warehouse, runs = built(sandbox, tables), {}
        hours = hours_of(warehouse)
        for part in (hourly_runs, tasks, commands):
            runs |= part(sandbox, warehouse, hours)
    report(f"{tables:,} tables", runs)


def measure_busy(tables: int) -> None:
    with TimedSandbox() as sandbox:
        warehouse = built(sandbox, tables, partitioned=tables // 3)
        busy = BusyWarehouse(sandbox, warehouse)
        hours, runs = hours_of(busy), {}
        for name, run in hourly_runs(sandbox, warehouse, hours):
            if not runs:
                busy.store_older_jobs()
            runs[name] = run
        runs |= tasks(sandbox, warehouse, hours)
        for _ in range(2):  # the first one reads the earlier loads
            runs["`run`, with `load`"] = run_bqmeta(sandbox, next(hours), "run", rules=LOAD_RULE)
    report(f"{tables:,} tables, with partitions, views, built tables and jobs", runs)


def measure_runs(tables: int) -> None:
    with TimedSandbox() as sandbox:
        warehouse = built(sandbox, tables)
        runs = dict(hourly_runs(sandbox, warehouse, hours_of(warehouse)))
    report(f"{tables:,} tables", runs)


def main() -> None:
    parts = {
        "interfaces": (measure_interfaces, 100, 3000),
        "busy": (measure_busy, 3000),
        "files": (measure_files, 30, 300),
        "pages": (measure_pages, 100, 3000),
        "large": (measure_runs, 100_000),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}")
    parser.add_argument("--tables", type=int, nargs="+", help="in place of each part's sizes")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)!r}")
    for measure, *sizes in (parts[name] for name in arguments.parts or parts):
        for tables in arguments.tables or sizes:
            measure(tables)


if __name__ == "__main__":
    main()
