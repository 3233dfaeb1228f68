"""The demo from start to end: the stand-ins, the shop, and the example DAGs on real Airflow."""

import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from airflow_bqmeta._demo import audit
from airflow_bqmeta._demo.airflow_home import AIRFLOW_VERSION, AirflowHome
from airflow_bqmeta._demo.loader import ShopLoader
from airflow_bqmeta._demo.processes import DemoError, signals_interrupt
from airflow_bqmeta._demo.services import Services
from airflow_bqmeta._demo.shop import PROJECT
from airflow_bqmeta._sandbox.bigquery import BigQuerySandbox
from airflow_bqmeta._sandbox.slack import SlackStandIn
from airflow_bqmeta.app.overview import health
from airflow_bqmeta.model.findings import Finding

MONITOR, DAILY = "bqmeta_monitor", "bqmeta_daily_checks"
_DAILY_CHECKS = ("growth", "freshness")
_MESSAGES = 4  # last night's summary, one from each of those checks, and the digest


@dataclass(frozen=True)
class Outcome:
    problems: list[Finding]  # as the monitor's task pushed them to XCom
    band: Finding
    messages: list[tuple[str, str]]  # what sent each, and its text
    mistakes: list[str]


@dataclass
class Demo:
    loader: ShopLoader
    airflow: Services
    sandbox: BigQuerySandbox
    slack: SlackStandIn
    _has_late_rows: bool = False

    def go_on(self) -> None:
        """The shop goes on loading. Its orders get late rows once, for the watcher to see."""
        self.loader.catch_up()
        if AIRFLOW_VERSION >= (3, 3) and not self._has_late_rows:
            api = self.airflow.api
            has_run = any(run["end_date"] for run in api.runs(MONITOR))
            if has_run and api.has_asset_state():  # the watcher's mark
                self.loader.add_late_rows(f"{PROJECT}.raw_app.orders", 25)
                self._has_late_rows = True

    def cli_line(self) -> str:
        """`make` does not put `bqmeta` on the reader's PATH."""
        command = [sys.executable, "-m", "airflow_bqmeta.cli", "check", "--config"]
        words = shlex.join([*command, str(self.airflow.home.dags / "bqmeta.yaml")])
        return f"BIGQUERY_EMULATOR_HOST={self.sandbox.url} no_proxy=127.0.0.1 {words}"

    def outcome(self) -> Outcome:
        """Waits for the first runs of the monitor and of the daily DAG."""
        for dag_id in (MONITOR, DAILY):
            self._wait_for(dag_id)
        with suppress(DemoError):  # a task is marked as failed before its callback has posted
            self.airflow.wait_until(lambda: len(self.slack.messages) >= _MESSAGES, "Slack", 60)
        problems = self._monitor_findings()
        band = self.loader.band_finding()
        summary, *today = map(self.slack.render, self.slack.messages)
        messages = [("The first run, last night", summary)]
        mistakes = []
        for task in _DAILY_CHECKS:
            own = [text for text in today if f"{DAILY}.{task} failed" in text]
            today = [text for text in today if text not in own]
            messages += [(f"The failure callback of {DAILY}", text) for text in own]
            if len(own) != 1:
                mistakes.append(f"{DAILY}.{task} posted {len(own)} messages instead of one.")
        messages += [(f"The digest of {MONITOR}", text) for text in today]
        if len(today) != 1:
            mistakes.append(f"{MONITOR} posted {len(today)} messages instead of one.")
        mistakes += audit.mistakes(problems, "\n".join(today), band)
        return Outcome(problems, band, messages, mistakes)

    def write_report(self) -> Path:
        page = health(self.loader.session(), None).to_html()
        file = Path(tempfile.mkdtemp(prefix="bqmeta-demo-"), "report.html")
        file.write_text(page, encoding="utf-8")
        return file

    def _wait_for(self, dag_id: str) -> None:
        api, home = self.airflow.api, self.airflow.home

        def has_ended() -> bool:
            first = api.runs(dag_id)[:1]
            if any(task["state"] == "up_for_retry" for run in first for task in api.tasks(run)):
                raise DemoError(f"A task of {dag_id} broke:\n{home.task_logs(dag_id)[-5000:]}")
            return any(run["state"] in ("success", "failed") for run in first)

        self.airflow.wait_until(has_ended, f"{dag_id} to run")

    def _monitor_findings(self) -> list[Finding]:
        api, home = self.airflow.api, self.airflow.home
        if not (stored := api.xcom(api.runs(MONITOR)[0], "monitor", "findings")):
            raise DemoError(f"{MONITOR} found nothing:\n{home.task_logs(MONITOR)[-5000:]}")
        return [Finding.from_json(item) for item in stored["findings"]]


@contextmanager
def running_demo(
    *, serve: bool, say: Callable[[str], None], prepare: Callable[[AirflowHome], None] | None = None
) -> Iterator[Demo]:
    """With `serve`, every example DAG runs, beside a triggerer."""
    with ExitStack() as stack:
        stack.enter_context(signals_interrupt())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bqmeta-airflow-")))
        sandbox = stack.enter_context(BigQuerySandbox())
        slack = stack.enter_context(SlackStandIn())
        loader = ShopLoader(sandbox.url, datetime.now(UTC))
        home = AirflowHome(folder, sandbox.url, slack.webhook_url, project=PROJECT)
        say("Filling the BigQuery sandbox with six weeks of a small shop, and today's faults...")
        with ThreadPoolExecutor() as meanwhile:
            filled = meanwhile.submit(loader.fill, slack.webhook_url)
            home.prepare()
        filled.result()
        loader.install_dags(home.dags, ("*",) if serve else (MONITOR, DAILY))
        if prepare:
            prepare(home)
        say("Starting Airflow {}.{}...".format(*AIRFLOW_VERSION))
        airflow = stack.enter_context(Services(home, triggerer=serve))
        say("Running the example DAGs...")
        yield Demo(loader, airflow, sandbox, slack)
