"""Times the saved report, and the health page in a real Airflow, in a real browser."""

from __future__ import annotations

import shutil
import tempfile
import time
from pathlib import Path

from scale_bqmeta import TimedSandbox, home, run_bqmeta
from scale_process import print_table
from scale_warehouse import LAST_RECORDED_HOUR, PROJECT, TODAY, Warehouse

from airflow_bqmeta._demo.airflow_home import AIRFLOW_3, AirflowHome
from airflow_bqmeta._demo.services import Services
from airflow_bqmeta._sandbox.scene import Scene
from airflow_bqmeta.app.page_writing import PageWriter
from airflow_bqmeta.app.run import run_and_tell
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.connection import emulator_connection
from airflow_bqmeta.policy.document import read_policy

QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
LATENCY = 0.05
POLICY = {"projects": [PROJECT], "timezone": str(TODAY.tzinfo)}
DAG = f"""
from datetime import datetime
from airflow.providers.common.compat.sdk import DAG
from airflow_bqmeta.operators import BigQueryMonitorOperator

with DAG("watch", schedule="@once", start_date=datetime(2025, 1, 1)):
    BigQueryMonitorOperator(task_id="monitor", config={POLICY!r})
"""


def store_pages(sandbox: TimedSandbox, tables: int) -> Path:
    """As the task would on the warehouse's own clock. Gives the saved report."""
    sandbox.reset()
    warehouse = Warehouse(Scene(sandbox.url), tables, max(tables // 50, 1))
    warehouse.build()
    session = Session(
        read_policy(POLICY),
        lambda project: emulator_connection(project, sandbox.url),
        now=warehouse.advance(LAST_RECORDED_HOUR + 1),
        source="watch.monitor",
    )
    writer = PageWriter(session)
    writer.write_run(run_and_tell(session, [], observer=writer.take).result)
    run_bqmeta(sandbox, session.now, "report")
    return home()[0] / "bqmeta-report.html"


def views(airflow: AirflowHome, addresses: list[str]) -> list[float]:
    """Seconds until the list and the first chart are drawn."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        program = shutil.which("chromium")
        page = playwright.chromium.launch(executable_path=program, args=QUIET.split()).new_page()
        page.goto(f"{airflow.url}/{'auth/login' if AIRFLOW_3 else 'login/'}")
        page.locator("[name=username]").fill(airflow.admin.name)
        page.locator("[name=password]").fill(airflow.admin.password)
        page.locator("[type=submit]").click()
        page.wait_for_url(lambda url: "login" not in url)
        seconds = []
        for address in addresses:
            page.goto("about:blank")
            began = time.monotonic()
            page.goto(address)
            page.locator(".plot > svg").first.wait_for()
            seconds.append(time.monotonic() - began)
        return seconds


def measure_pages(tables: int) -> None:
    with tempfile.TemporaryDirectory() as folder, TimedSandbox() as sandbox:
        airflow = AirflowHome(Path(folder), sandbox.url, "unused", project=PROJECT)
        (airflow.dags / "watch.py").write_text(DAG)
        with Services(airflow) as services:
            # So that Airflow knows of the task's page.
            runs = services.api.runs
            services.wait_until(lambda: any(run["end_date"] for run in runs("watch")), "a run")
            time.sleep(3)
            for name in set(services.processes) - {"api-server", "webserver"}:
                services.stop(name)
            file, sandbox.latency = store_pages(sandbox, tables), LATENCY
            addresses = [*[f"{airflow.url}/bqmeta/health"] * 4, file.as_uri()]
            first, *later, saved = views(airflow, addresses)
    print(f"{tables:,} tables\n")
    rows = {
        "The health page, the server's first view": first,
        "The slowest of three later views": max(later),
        f"The saved report, of {file.stat().st_size / 1e6:.1f} MB": saved,
    }
    print_table(("Page", "Usable after"), [(name, f"{s:.1f} s") for name, s in rows.items()])
