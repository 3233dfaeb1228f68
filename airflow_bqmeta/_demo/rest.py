"""What the demo asks of its Airflow, through the REST API."""

from typing import Any
from urllib.parse import quote

import requests

from airflow_bqmeta._demo.airflow_home import AIRFLOW_3, AirflowHome
from airflow_bqmeta.model.json_types import Json

_TIMEOUT_SECONDS = 120


class RestClient:
    def __init__(self, home: AirflowHome) -> None:
        self._url, self._login = home.url, home.admin
        self._root = f"{home.url}/api/{'v2' if AIRFLOW_3 else 'v1'}"
        self._session = requests.Session()
        self._session.trust_env = False  # a proxy cannot reach our loopback
        self._session.headers["Connection"] = "close"  # the server drops an idle one

    def call(self, method: str, *path: str, body: Json | None = None, **query: Any) -> Any:
        url = "/".join([self._root, *(quote(part) for part in path)])
        for _ in range(2):
            answer = self._session.request(method, url, query, json=body, timeout=_TIMEOUT_SECONDS)
            if answer.status_code not in (requests.codes.unauthorized, requests.codes.forbidden):
                break
            self._log_in()
        answer.raise_for_status()
        return answer.json() if answer.content else None

    def healthy_services(self) -> set[str]:
        """By the names of their commands. Empty until the web server answers."""
        try:
            parts = self.call("GET", *(("monitor", "health") if AIRFLOW_3 else ("health",)))
        except requests.RequestException:
            return set()
        healthy = {name for name, part in parts.items() if part.get("status") == "healthy"}
        return {"api-server", "webserver", *(name.replace("_", "-") for name in healthy)}

    def import_errors(self) -> list[tuple[str, str]]:
        errors = self.call("GET", "importErrors")["import_errors"]
        return [(error["filename"], error["stack_trace"]) for error in errors]

    def runs(self, dag_id: str) -> list[Json]:
        """Oldest first. Empty while Airflow has not read the DAG's file."""
        runs = self.call("GET", "dags", "~", "dagRuns", order_by="id", limit=100)["dag_runs"]
        return [run for run in runs if run["dag_id"] == dag_id]

    def tasks(self, run: Json) -> list[Json]:
        tasks: list[Json] = self.call("GET", *_tasks_of(run))["task_instances"]
        return tasks

    def xcom(self, run: Json, task_id: str, key: str) -> Any:
        """None if there is none."""
        path = *_tasks_of(run), task_id, "xcomEntries"
        if not self.call("GET", *path, xcom_key=key)["total_entries"]:
            return None
        return self.call("GET", *path, key, stringify="false")["value"]

    def has_asset_state(self) -> bool:
        assets = self.call("GET", "assets")["assets"]
        stores = (self.call("GET", "assets", str(a["id"]), "state-store") for a in assets)
        return any(store["total_entries"] for store in stores)

    def _log_in(self) -> None:
        name, password = self._login
        if not AIRFLOW_3:
            self._session.auth = name, password
            return
        form = {"username": name, "password": password}
        answer = self._session.post(f"{self._url}/auth/token", json=form, timeout=_TIMEOUT_SECONDS)
        answer.raise_for_status()
        self._session.headers["Authorization"] = f"Bearer {answer.json()['access_token']}"


def _tasks_of(run: Json) -> tuple[str, ...]:
    return "dags", run["dag_id"], "dagRuns", run["dag_run_id"], "taskInstances"
