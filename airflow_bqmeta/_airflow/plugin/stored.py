"""What our tasks left in Airflow, read through its REST API with the visitor's own rights."""

import ast
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any, NamedTuple

from airflow_bqmeta._airflow.compat import AIRFLOW_3
from airflow_bqmeta._airflow.undocumented import xcom_behind
from airflow_bqmeta.model.json_types import Json

_PAGE = 100  # the most that Airflow lists at once
_ALL = "~"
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

    @classmethod
    def of_task(cls, dag_id: str, task_id: str) -> "Place":
        """In all its runs."""
        return cls(dag_id, _ALL, task_id)

    @classmethod
    def named(cls, name: str) -> "Place":
        """The task that `name` is of, in all its runs and indexes."""
        dag_id, _, task = name.partition(" / ")
        return cls.of_task(dag_id, task.partition("[")[0])

    @property
    def name(self) -> str:
        """The same in every run."""
        index = f"[{self.map_index}]" if self.map_index >= 0 else ""
        return f"{self.dag_id} / {self.task_id}{index}"

    @property
    def path(self) -> tuple[str, ...]:
        return "dags", self.dag_id, "dagRuns", self.run_id, "taskInstances", self.task_id


class Stored:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask

    def may_read_every_dag(self) -> bool:
        """Only that permission covers a DAG that does not exist."""
        try:
            self._listed(Place("bqmeta-no-such-dag", _ALL, _ALL), "any")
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
        return next((region_of(ti) for ti in own if ti.get("in_loop")), {})

    def xcom(self, place: Place, region: Mapping[str, Any], key: str) -> Any:
        query = {"map_index": place.map_index, "stringify": "false", **region}
        value = (self._get(*place.path, "xcomEntries", key, **query) or {}).get("value")
        try:
            if isinstance(value, str):  # with `enable_xcom_pickling`, Airflow 2 prints a dict
                return ast.literal_eval(value) if value.startswith("{'") else xcom_behind(value)
        except (ValueError, SyntaxError):  # another provider's XCom, with the same key
            return None
        return value

    def has_xcom(self, place: Place, region: Mapping[str, Any], key: str) -> bool:
        return bool(self._listed(place, key, **region)[1])

    def xcoms_of_run(self, place: Place, key: str) -> list[Json]:
        """With no values."""
        found, total = self._listed(place, key)
        while len(found) < total and (more := self._listed(place, key, offset=len(found))[0]):
            found += more
        return found

    def dag(self, dag_id: str) -> Json:
        return self._get("dags", dag_id) or {}

    def last_ended_run(self, dag_id: str) -> Json:
        return self._run(dag_id, state=["success", "failed"], order_by="-id")

    def tasks_with(self, key: str) -> Iterator[Place]:
        """Those that have pushed this XCom in any run. The list has each task's together."""
        offset, end = 0, 1
        while offset < end:
            page, end = self._listed(Place(_ALL, _ALL, _ALL), key, offset=offset)
            if not (names := [(item["dag_id"], item["task_id"]) for item in page]):
                return
            task, count = Place.of_task(*names[0]), names.count(names[0])
            if count == len(page) < end - offset:  # it has more than this page shows
                with suppress(Denied):  # an auth manager may ask more for one DAG than for all
                    count = max(count, self._listed(task, key, limit=1)[1])
            yield task
            offset += count

    def latest_xcoms(self, place: Place, key: str) -> list[Json]:
        """A task's recent ones, newest first and with no values.

        Airflow 2 lists them only by run id. So these are the last by that order, and all of the
        run at `place`, whose id may sort before the others.
        """
        task = place._replace(run_id=_ALL)
        found, total = self._listed(task, key)
        if total > len(found):
            found, _ = self._listed(task, key, offset=total - len(found))
            found += [item for item in self.xcoms_of_run(place, key) if item not in found]
        return sorted(found, key=lambda item: item["timestamp"], reverse=True)

    def place_of(self, xcom: Json) -> Place:
        if not (run_id := xcom.get("run_id")):  # Airflow 2 gives only the run's date
            date = dict.fromkeys(
                ("execution_date_gte", "execution_date_lte"), xcom["execution_date"]
            )
            run_id = self._run(xcom["dag_id"], **date).get("dag_run_id", "")
        return Place(xcom["dag_id"], run_id, xcom["task_id"], xcom["map_index"])

    def _run(self, dag_id: str, **query: Any) -> Json:
        listed = self._get("dags", dag_id, "dagRuns", limit=1, **query) or {}
        return next(iter(listed.get("dag_runs", ())), {})

    def _listed(self, place: Place, key: str, **query: Any) -> tuple[list[Json], int]:
        """With no map index, those of every index."""
        index = {"map_index": place.map_index} if place.map_index >= 0 else {}
        query = {"xcom_key": key, "limit": _PAGE, **index, **query}
        answer = self._get(*place.path, "xcomEntries", **query)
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


def region_of(item: Json) -> Json:
    return {key: item[key] for key in ("region_id", "region_index") if item.get("region_id")}
