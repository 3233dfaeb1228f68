"""A throwaway AIRFLOW_HOME, wired to the stand-ins. Airflow is imported only by child processes."""

import base64
import json
import os
import secrets
import site
import sqlite3
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from airflow_bqmeta._demo.processes import Process, free_port

AIRFLOW_VERSION = tuple(int(part) for part in version("apache-airflow").split(".")[:2])
AIRFLOW_3 = AIRFLOW_VERSION >= (3, 0)
AIRFLOW = (sys.executable, "-m", "airflow")

# The user's own Airflow, secrets and Google account must stay out of reach. Without bytecode,
# every Airflow process starts several times slower.
_NOT_INHERITED = ("AIRFLOW", "_AIRFLOW", "BQMETA_", "GOOGLE_", "CLOUDSDK_", "PYTHONDONTWRITE")
_PATIENT_SECONDS = "600"  # a long timeout, so that Airflow does not give up on a busy machine


class Login(NamedTuple):
    name: str
    password: str


class AirflowHome:
    """Has the Connections `google_cloud_default` and `slack`, and runs on SQLite."""

    def __init__(
        self,
        folder: Path,
        bigquery_url: str,
        slack_webhook_url: str,
        *,
        project: str,
        env: Mapping[str, str] | None = None,
    ) -> None:
        """`env` is added last, so it can also override any `AIRFLOW__SECTION__KEY`."""
        self.folder = folder.resolve()
        self.dags = self.folder / "dags"
        self.dags.mkdir(parents=True, exist_ok=True)
        (self.folder / "airflow.cfg").touch()  # or the services would race to write one
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.admin = Login("admin", secrets.token_hex(8))
        self.database = self.folder / "airflow.db"
        self._prepared = False
        google = {"is_anonymous": True, "project": project}
        connections = {
            "GOOGLE_CLOUD_DEFAULT": {"conn_type": "google_cloud_platform", "extra": google},
            "SLACK": {"conn_type": "slackwebhook", "password": slack_webhook_url},
        }
        self.env = {
            **{k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)},
            "AIRFLOW_HOME": str(self.folder),
            "HOME": str(self.folder),
            "PYTHONUSERBASE": site.getuserbase(),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
            "BIGQUERY_EMULATOR_HOST": bigquery_url,
            "NO_GCE_CHECK": "true",
            "no_proxy": "*",
            "NO_PROXY": "*",
            "SCARF_ANALYTICS": "false",
            **{f"AIRFLOW__{key.upper()}": value for key, value in self._settings().items()},
            **{f"AIRFLOW_CONN_{name}": json.dumps(keys) for name, keys in connections.items()},
            **(env or {}),
        }

    def prepare(self) -> None:
        """Make the database and the login. Later calls do nothing."""
        if self._prepared:
            return
        self._prepared = True
        with closing(sqlite3.connect(self.database)) as database:
            database.execute("PRAGMA journal_mode = WAL")  # readers then block no writer
        self.cli("db", "migrate")
        name, password = self.admin
        if AIRFLOW_3:
            (self.folder / "passwords.json").write_text(json.dumps({name: password}))
        else:
            person = "-f", "Demo", "-l", "Admin", "-e", f"{name}@example.com"
            self.cli("users", "create", "-r", "Admin", "-u", name, "-p", password, *person)

    def cli(self, *arguments: str, check: bool = True) -> str:
        """Run an `airflow` command to its end, and give its output."""
        self.prepare()
        return self.start(arguments[0], [*AIRFLOW, *arguments]).finish(check=check)

    def start(self, name: str, command: Sequence[str]) -> Process:
        return Process(name, command, self.env, self.folder)

    def task_logs(self, dag_id: str) -> str:
        files = sorted((self.folder / "logs" / f"dag_id={dag_id}").rglob("*.log"))
        return "\n".join(file.read_text(encoding="utf-8", errors="replace") for file in files)

    def _settings(self) -> dict[str, str]:
        parser, web = ("dag_processor", "api") if AIRFLOW_3 else ("scheduler", "webserver")
        shared = {
            "core__load_examples": "false",
            "core__dags_are_paused_at_creation": "false",
            "core__hostname_callable": "socket.gethostname",  # the default asks DNS
            "core__fernet_key": base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(),
            "core__dagbag_import_timeout": _PATIENT_SECONDS,
            "database__sql_alchemy_conn": f"sqlite:///{self.database}?timeout=60",
            "logging__colored_console_log": "false",
            "scheduler__scheduler_health_check_threshold": _PATIENT_SECONDS,
            "triggerer__triggerer_health_check_threshold": _PATIENT_SECONDS,
            f"{parser}__parsing_processes": "1",
            f"{web}__base_url": self.url,
            f"{web}__secret_key": secrets.token_hex(32),
            f"{web}__workers": "1",
        }
        if not AIRFLOW_3:
            return shared | {
                "api__auth_backends": ",".join(
                    f"airflow.api.auth.backend.{name}" for name in ("basic_auth", "session")
                ),
                "core__dag_file_processor_timeout": _PATIENT_SECONDS,
                "database__load_default_connections": "false",
                "scheduler__dag_dir_list_interval": "10",
                "webserver__web_server_master_timeout": _PATIENT_SECONDS,
                "webserver__web_server_worker_timeout": _PATIENT_SECONDS,
                "webserver__worker_refresh_interval": "0",
            }
        return shared | {
            "api_auth__jwt_secret": secrets.token_hex(64),
            "core__execution_api_server_url": f"{self.url}/execution/",
            "core__parallelism": "2",
            "core__simple_auth_manager_passwords_file": str(self.folder / "passwords.json"),
            "core__simple_auth_manager_users": f"{self.admin.name}:admin",
            "dag_processor__dag_bundle_storage_path": str(self.folder / "bundles"),
            "dag_processor__dag_file_processor_timeout": _PATIENT_SECONDS,
            "dag_processor__refresh_interval": "10",
            "triggerer__runner_health_check_threshold": _PATIENT_SECONDS,
            # The first task may be ready before the API server is.
            "workers__execution_api_retries": "60",
            "workers__execution_api_retry_wait_max": "2",
            "workers__execution_api_timeout": "60",
        }
