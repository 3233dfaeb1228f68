"""Real Airflow in this process, with a home of its own, wired to the sandbox and to Slack."""

import atexit
import itertools
import json
import logging
import os
import shutil
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

# Airflow reads its home when it is first imported, which collecting the tests does.
if "airflow" not in sys.modules:
    for name in [name for name in os.environ if name.startswith("AIRFLOW")]:
        del os.environ[name]  # a developer's own Airflow must never be used by a test
    os.environ["AIRFLOW_HOME"] = tempfile.mkdtemp(prefix="bqmeta-airflow-")
    atexit.register(shutil.rmtree, os.environ["AIRFLOW_HOME"], ignore_errors=True)
    Path(os.environ["AIRFLOW_HOME"], "airflow.cfg").write_text(
        "[core]\nload_examples = False\nhostname_callable = socket.gethostname\n"
        "dagbag_import_timeout = 600\n[database]\nload_default_connections = False\n"
    )

HEADER = """\
from datetime import UTC, datetime, timedelta
from airflow.providers.common.compat.sdk import DAG, task
from airflow_bqmeta.notifications import *
from airflow_bqmeta.operators import *
from airflow_bqmeta.sensors import *

notifier = SlackFailureNotifier(slack_conn_id="slack")
with DAG({dag_id!r}, schedule=None, default_args={{
    "retries": 1, "retry_delay": timedelta(0), "on_failure_callback": notifier,
}}, {dag_args}) as dag:
"""
_serials = itertools.count()


@pytest.fixture(scope="session")
def dags_folder():
    from airflow import settings
    from airflow.utils import db

    assert settings.AIRFLOW_HOME.startswith(tempfile.gettempdir()), "not a test's Airflow"
    db.initdb()
    folder = Path(settings.DAGS_FOLDER)
    folder.mkdir(exist_ok=True)
    yield folder
    logging.raiseExceptions = False  # Airflow 3.4 logs at exit, when pytest has closed the stream


@pytest.fixture
def connect(sandbox, slack, monkeypatch):
    """Adds a Connection. `google_cloud_default`, for project `p`, and `slack` are there."""

    def add(conn_id, conn_type, **fields):
        value = json.dumps({"conn_type": conn_type, **fields})
        monkeypatch.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", value)

    google = {"is_anonymous": True, "project": "p"}
    add("google_cloud_default", "google_cloud_platform", extra=google)
    add("slack", "slackwebhook", password=slack.webhook_url)
    return add


class Finished:
    """A DAG run that has ended."""

    def __init__(self, dag, run_id):
        from airflow.models import TaskInstance
        from airflow.utils.session import create_session

        self.dag, self.run_id = dag, run_id
        with create_session() as session:
            rows = session.query(TaskInstance).filter_by(dag_id=dag.dag_id, run_id=run_id).all()
            named = {ti.task_id + f"[{ti.map_index}]" * (ti.map_index >= 0): ti for ti in rows}
            self.states = {name: ti.state for name, ti in named.items()}
            self.tries = {name: ti.try_number for name, ti in named.items()}

    def xcom(self, task_id, key="findings", map_index=-1):
        from airflow.models import xcom
        from airflow.utils.session import create_session

        model = getattr(xcom, "XComModel", None) or xcom.BaseXCom
        place = {"dag_id": self.dag.dag_id, "task_id": task_id, "map_index": map_index}
        with create_session() as session:
            row = session.query(model).filter_by(run_id=self.run_id, key=key, **place).first()
            return row and row.value

    def problems(self, task_id, **place):
        return [(f["table"], f["check"]) for f in self.xcom(task_id, **place)["findings"]]


class Airflow:
    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text), encoding="utf-8")

    def parse(self, name):
        from airflow_bqmeta._airflow.compat import VERSION

        if VERSION >= (3, 2):
            from airflow.dag_processing.dagbag import DagBag
        else:
            from airflow.models.dagbag import DagBag
        bag = DagBag(self.folder / name)
        assert not bag.import_errors
        return list(bag.dags.values())

    def run_file(self, name, **options):
        from airflow.models.serialized_dag import SerializedDagModel

        from airflow_bqmeta._airflow.compat import AIRFLOW_3

        (dag,) = self.parse(name)
        if not AIRFLOW_3:  # as the scheduler would; `dag.test()` does it on Airflow 3
            SerializedDagModel.write_dag(dag)
            dag.sync_to_db()
        return Finished(dag, dag.test(**options).run_id)

    def variables(self, prefix):
        from airflow.models import Variable
        from airflow.utils.session import create_session

        with create_session() as session:
            return [key for (key,) in session.query(Variable.key) if key.startswith(prefix)]

    def forget_runs(self):
        from airflow.models import DagRun
        from airflow.utils.session import create_session

        with create_session() as session:
            session.query(DagRun).delete()

    def run(self, body, dag_args="", dag_id=None, **options):
        """Run a DAG of these tasks. Each has one retry, and the failure callback."""
        for old in self.folder.glob("dag_*.py"):
            old.unlink()
        dag_id = dag_id or f"dag_{next(_serials)}"
        tasks = textwrap.indent(textwrap.dedent(body).strip(), "    ")
        self.write(f"{dag_id}.py", HEADER.format(dag_id=dag_id, dag_args=dag_args) + tasks + "\n")
        return self.run_file(f"{dag_id}.py", **options)


@pytest.fixture
def airflow(dags_folder, connect):
    shutil.rmtree(dags_folder)
    dags_folder.mkdir()
    return Airflow(dags_folder)
