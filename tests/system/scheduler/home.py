"""An Airflow whose database the tests may read and change, and whose scheduler lacks our plugin."""

import json
import sqlite3
from contextlib import closing

from airflow_bqmeta._demo.airflow_home import AIRFLOW_VERSION, AirflowHome
from airflow_bqmeta._demo.services import Services

# Cloud Composer 3 has no plugins in the scheduler or the triggerer.
_NO_PLUGIN = """
import sys
if {"scheduler", "triggerer", "plugins"}.intersection(sys.orig_argv):
    sys.modules["airflow_bqmeta._airflow.plugin"] = None
"""


class OpenHome(AirflowHome):
    def __init__(self, folder, *arguments, env, **keys):
        (site := folder / "site").mkdir()
        (site / "sitecustomize.py").write_text(_NO_PLUGIN)
        super().__init__(folder, *arguments, env=env | {"PYTHONPATH": str(site)}, **keys)

    def move_connections_to_database(self):
        """Where most users keep them, and where a callback has the most trouble to read them."""
        names = [name for name in self.env if name.startswith("AIRFLOW_CONN_")]
        found = {
            n.removeprefix("AIRFLOW_CONN_").lower(): json.loads(self.env.pop(n)) for n in names
        }
        (file := self.folder / "connections.json").write_text(json.dumps(found))
        self.cli("connections", "import", str(file))

    def query(self, sql, *parameters):
        """A thousand times as quick as the REST API, on a machine that the tests keep busy."""
        with closing(sqlite3.connect(self.database, timeout=60)) as database, database:
            database.row_factory = sqlite3.Row
            return [dict(row) for row in database.execute(sql, parameters)]

    def runs(self, dag_id):
        """Oldest first."""
        return self.query("SELECT * FROM dag_run WHERE dag_id = ? ORDER BY id", dag_id)

    def tasks(self, dag_id):
        """Of the latest run, by task id."""
        latest = [run["run_id"] for run in self.runs(dag_id)][-1:] or [""]
        sql = "SELECT * FROM task_instance WHERE dag_id = ? AND run_id = ?"
        sql += " AND working_set" if AIRFLOW_VERSION >= (3, 4) else ""
        return {row["task_id"]: row for row in self.query(sql, dag_id, *latest)}


class QuickServices(Services):
    poll_seconds = 0.25

    def _import_errors(self):
        rows = self.home.query("SELECT filename, stacktrace FROM import_error")
        return [(row["filename"], row["stacktrace"]) for row in rows]
