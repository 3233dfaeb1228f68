"""Times the health page in a real Airflow: python benchmarks/health_page.py [TABLES]

The warehouse has 90 days of hourly snapshots, and each request to the sandbox takes 50 ms.
"""

from __future__ import annotations

import shutil
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright
from report import QUIET, TABLES_A_DATASET
from scale_process import print_table
from scale_warehouse import PROJECT, TODAY, Warehouse

from airflow_bqmeta._demo.airflow_home import AIRFLOW_3, AirflowHome
from airflow_bqmeta._demo.services import Services
from airflow_bqmeta._sandbox.bigquery import BigQuerySandbox
from airflow_bqmeta._sandbox.scene import Scene
from airflow_bqmeta.app.page_writing import PageWriter
from airflow_bqmeta.app.run import run_and_tell
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.connection import emulator_connection
from airflow_bqmeta.policy.document import read_policy

POLICY = {"projects": [PROJECT], "timezone": str(TODAY.tzinfo)}
DAG = f"""
from datetime import datetime
from airflow.providers.common.compat.sdk import DAG
from airflow_bqmeta.operators import BigQueryMonitorOperator

with DAG("watch", schedule="@once", start_date=datetime(2025, 1, 1)):
    BigQueryMonitorOperator(task_id="monitor", config={POLICY!r})
"""


def store_page(sandbox: BigQuerySandbox, tables: int) -> float:
    """As the task would on the warehouse's own clock. Gives the page's share of the run's CPU."""
    sandbox.reset()
    warehouse = Warehouse(Scene(sandbox.url), tables, max(tables // TABLES_A_DATASET, 1))
    warehouse.build()
    seconds = []
    for hour in (9, 10, 11):
        session = Session(
            read_policy(POLICY),
            lambda project: emulator_connection(project, sandbox.url),
            now=warehouse.advance(hour),
            source="watch.monitor",
        )
        began, writer = time.thread_time(), PageWriter(session)
        if hour < 11:
            run_and_tell(session, [])
        else:
            writer.write_run(run_and_tell(session, [], observer=writer.take).result)
        seconds.append(time.thread_time() - began)
    return seconds[2] - seconds[1]


def views(home: AirflowHome) -> list[float]:
    """Seconds until the list and the first chart are drawn, for each of four views."""
    with sync_playwright() as playwright:
        program = shutil.which("chromium")
        page = playwright.chromium.launch(executable_path=program, args=QUIET.split()).new_page()
        page.goto(f"{home.url}/{'auth/login' if AIRFLOW_3 else 'login/'}")
        page.locator("[name=username]").fill(home.admin.name)
        page.locator("[name=password]").fill(home.admin.password)
        page.locator("[type=submit]").click()
        page.wait_for_url(lambda url: "login" not in url)
        seconds = []
        for _ in range(4):
            page.goto("about:blank")
            began = time.monotonic()
            page.goto(f"{home.url}/bqmeta/health")
            page.locator(".plot > svg").first.wait_for()
            seconds.append(time.monotonic() - began)
        return seconds


def main(tables: int) -> None:
    with tempfile.TemporaryDirectory() as folder, BigQuerySandbox() as sandbox:
        home = AirflowHome(Path(folder), sandbox.url, "unused", project=PROJECT)
        (home.dags / "watch.py").write_text(DAG)
        with Services(home) as airflow:
            # So that Airflow knows of the task's page.
            airflow.wait_until(
                lambda: any(r["end_date"] for r in airflow.api.runs("watch")), "a run"
            )
            time.sleep(3)
            for name in set(airflow.processes) - {"api-server", "webserver"}:
                airflow.stop(name)
            extra, sandbox.latency = store_page(sandbox, tables), 0.05
            first, *later = views(home)
    heading = (
        "Tables",
        "The server's first view",
        "Later views, the slowest",
        "CPU added to a run",
    )
    print_table(heading, [(f"{tables:,}", *(f"{s:.1f} s" for s in (first, max(later), extra)))])


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3_000)
