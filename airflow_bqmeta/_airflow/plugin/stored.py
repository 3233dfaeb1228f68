"""What our tasks left in Airflow, read through its REST API with the visitor's own rights."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import Any, NamedTuple

from airflow_bqmeta._airflow.compat import AIRFLOW_3
from airflow_bqmeta._airflow.results import FINDINGS_KEY, PAGE_KEY
from airflow_bqmeta._airflow.undocumented import xcom_behind
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.names import TableRef

RECENT_RUNS = 3  # a task that has been in none of its DAG's last runs is taken to be removed
_PAGE = 100  # the most that Airflow lists at once
_ALL = "~"
_MISSED_FOR = timedelta(days=7)  # after that, a DAG is taken to have been removed on purpose
_REMOVED = "Its DAG is in no file any more."
_NO_RESULT = "Its last run failed before it had a result. That run's log says why."
_ROOT = "/api/v2" if AIRFLOW_3 else "/api/v1"

# Takes a path of this server and a query, and gives the answer's status and JSON.
Ask = Callable[[str, Mapping[str, Any]], tuple[int, Any]]


class Denied(Exception):
    """The visitor may not read that."""


class Place(NamedTuple):
    dag_id: str
    run_id: str
    task_id: str
    map_index: int = -1

    @property
    def name(self) -> str:
        """The same in every run."""
        index = f"[{self.map_index}]" if self.map_index >= 0 else ""
        return f"{self.dag_id} / {self.task_id}{index}"

    @property
    def path(self) -> tuple[str, ...]:
        return "dags", self.dag_id, "dagRuns", self.run_id, "taskInstances", self.task_id


class Recorder(NamedTuple):
    """A task that takes snapshots. Its history and Connection are from its rendered fields."""

    place: Place
    page: TableRef
    job_project: str
    gcp_conn_id: str
    impersonation_chain: str | list[str] | None
    team: str | None
    stopped: str | None  # why Airflow gets no new result from it

    @property
    def history(self) -> str:
        return f"{self.page.project}.{self.page.dataset}"


class Stored:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask

    def may_read_every_dag(self) -> bool:
        """Only that permission covers a DAG that does not exist."""
        try:
            self._listed(Place("bqmeta-no-such-dag", _ALL, _ALL))
        except Denied:
            return False
        return True

    def task(self, place: Place, region: Mapping[str, Any]) -> Json:
        """Empty if there is none. On Airflow 3.4, `region` chooses one iteration of a loop."""
        index = [place.map_index] if place.map_index >= 0 else []
        return self._get(*place.path, *index, **region) or {}

    def last_region(self, place: Place) -> Json:
        """Of a task in a loop, for an address that names no iteration."""
        query = {"task_id": place.task_id, "order_by": "-id", "limit": _PAGE}
        listed = self._get(*place.path[:-1], **query) or {"task_instances": []}
        own = (ti for ti in listed["task_instances"] if ti["map_index"] == place.map_index)
        return next((_region(ti) for ti in own if ti.get("in_loop")), {})

    def xcom(self, place: Place, region: Mapping[str, Any], key: str) -> Any:
        query = {"map_index": place.map_index, "stringify": "false", **region}
        value = (self._get(*place.path, "xcomEntries", key, **query) or {}).get("value")
        try:
            if isinstance(value, str):  # with `enable_xcom_pickling`, Airflow 2 prints a dict
                return ast.literal_eval(value) if value.startswith("{'") else xcom_behind(value)
        except (ValueError, SyntaxError):  # another provider's XCom, with the same key
            return None
        return value

    def recorders(self) -> list[Recorder]:
        """Each as it was in its latest run. Those of a removed DAG come last."""
        present, long_gone = [], []
        for dag_id, flags in self._flags().items():
            dag, stopped = self._get("dags", dag_id) or {}, None
            if dag.get("has_import_errors"):
                stopped = "Airflow cannot read its DAG's file."
            elif dag.get("is_stale", not dag.get("is_active")):
                stopped = _REMOVED
            last_run = max(datetime.fromisoformat(flag["timestamp"]) for flag in flags)
            is_long_gone = stopped == _REMOVED and datetime.now(UTC) - last_run > _MISSED_FOR
            (long_gone if is_long_gone else present).extend(self._recorders(dag_id, flags, stopped))
        return sorted(
            present or long_gone, key=lambda r: (r.stopped == _REMOVED, r.history, r.place.name)
        )

    def _flags(self) -> dict[str, list[Json]]:
        """The XComs that mark a recording task's runs, by DAG: of each task, the last by run id.

        Airflow 2 can list them in no other order than by DAG, task and run id.
        """
        found: dict[str, list[Json]] = defaultdict(list)
        offset = 0
        while page := self._listed(Place(_ALL, _ALL, _ALL), offset=offset)[0]:
            task = Place(page[0]["dag_id"], _ALL, page[0]["task_id"])
            total = 0
            with suppress(Denied):  # an auth manager may ask more for one DAG than for the list
                flags, total = self._listed(task)
                if total > len(flags):
                    flags, _ = self._listed(task, offset=total - len(flags))
                found[task.dag_id] += flags
            names = [(flag["dag_id"], flag["task_id"]) for flag in page]
            offset += max(total, names.count(names[0]))
        return {dag_id: flags for dag_id, flags in found.items() if flags}

    def _recorders(self, dag_id: str, flags: list[Json], stopped: str | None) -> list[Recorder]:
        last_ended = {"state": ["success", "failed"], "order_by": "-id", "limit": 1}
        judged = None
        for run in self._get("dags", dag_id, "dagRuns", **last_ended)["dag_runs"]:
            last = Place(dag_id, run["dag_run_id"], _ALL)
            flags = flags + self._listed(last)[0]  # its id may sort before the others
            if run["state"] == "failed":
                judged = {_place(item).name for item in self._listed(last, FINDINGS_KEY)[0]}
        # A mapped task's projects may have moved to other indexes, so each page counts once.
        by_page: dict[TableRef, Recorder] = {}
        for place, fields in self._newest_fields(flags):
            why = stopped or (
                _NO_RESULT if judged is not None and place.name not in judged else None
            )
            page = fields["health_page"]
            google = fields["gcp_conn_id"], fields["impersonation_chain"], page.get("team")
            ref = TableRef.parse(page["table"])
            by_page.setdefault(ref, Recorder(place, ref, page["job_project"], *google, why))
        return list(by_page.values())

    def _newest_fields(self, flags: Sequence[Json]) -> Iterator[tuple[Place, Json]]:
        by_run: dict[str, list[Json]] = defaultdict(list)
        for flag in sorted(flags, key=lambda flag: flag["timestamp"], reverse=True):
            by_run[flag.get("run_id") or flag["execution_date"]].append(flag)
        seen = set()
        for own in list(by_run.values())[:RECENT_RUNS]:
            for flag in own:
                if (place := _place(flag)).name in seen:
                    continue
                place = place._replace(run_id=place.run_id or self._run_id(flag))
                fields = self.task(place, _region(flag)).get("rendered_fields") or {}
                if isinstance(fields.get("health_page"), dict) and "gcp_conn_id" in fields:
                    seen.add(place.name)
                    yield place, fields

    def _run_id(self, flag: Json) -> str:
        """Airflow 2 lists an XCom with only its run's date."""
        date = dict.fromkeys(("execution_date_gte", "execution_date_lte"), flag["execution_date"])
        runs = self._get("dags", flag["dag_id"], "dagRuns", **date)["dag_runs"]
        return next((run["dag_run_id"] for run in runs), "")

    def _listed(self, place: Place, key: str = PAGE_KEY, offset: int = 0) -> tuple[list[Json], int]:
        answer = self._get(*place.path, "xcomEntries", xcom_key=key, limit=_PAGE, offset=offset)
        return (answer["xcom_entries"], answer["total_entries"]) if answer else ([], 0)

    def _get(self, *parts: object, **query: Any) -> Any:
        """None for what is not there."""
        if any(not part or "/" in part for part in map(str, parts)):
            return None
        status, answer = self._ask("/".join(map(str, (_ROOT, *parts))), query)
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise Denied
        if status not in (HTTPStatus.OK, HTTPStatus.NOT_FOUND):
            raise RuntimeError(f"Airflow's REST API answered {status} for {parts}: {answer}")
        return answer if status == HTTPStatus.OK else None


def _place(flag: Json) -> Place:
    return Place(flag["dag_id"], flag.get("run_id", ""), flag["task_id"], flag["map_index"])


def _region(item: Json) -> Json:
    return {key: item[key] for key in ("region_id", "region_index") if item.get("region_id")}
