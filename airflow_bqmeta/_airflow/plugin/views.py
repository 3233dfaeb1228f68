"""What each route answers, on either Airflow. A request can only choose among what tasks stored."""

import logging
from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus
from typing import Any, NamedTuple

from pydantic import ValidationError

from airflow_bqmeta._airflow.compat import VERSION, run_id_in_tab
from airflow_bqmeta._airflow.connections import GoogleConnection
from airflow_bqmeta._airflow.plugin.recorders import Recorder, recorders
from airflow_bqmeta._airflow.plugin.stored import Denied, Place, Stored
from airflow_bqmeta._airflow.results import EVIDENCE_KEY, FINDINGS_KEY
from airflow_bqmeta.app.actions import LONGEST_TEXT
from airflow_bqmeta.app.page_reading import Action, StoredPage, act, stored_health, version_of
from airflow_bqmeta.incidents.addresses import fingerprint
from airflow_bqmeta.model.errors import BqmetaError, InputError
from airflow_bqmeta.report.page import add_frame, message_page, render
from airflow_bqmeta.report.run import run_page
from airflow_bqmeta.report.titles import HEALTH_TITLE, TASK_TITLE

HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_SEE_THE_LOG = "The web server's log has the cause."

log = logging.getLogger(__name__)


class Visitor(NamedTuple):
    name: str
    stored: Stored  # as far as this visitor may read it
    may_edit: Callable[[str], bool]  # a DAG
    frame: Mapping[str, Any] = {}  # what this Airflow adds to a page


class Answer(NamedTuple):
    text: str
    status: int = HTTPStatus.OK
    media_type: str = "text/plain"


class _Page(NamedTuple):
    html: str
    status: int = HTTPStatus.OK
    frame: Mapping[str, Any] = {}


_UNCHANGED = _Page("", HTTPStatus.NO_CONTENT)


def health(visitor: Visitor, query: Mapping[str, str]) -> Answer:
    """An open page asks again with the `version` that it has."""
    dag = "the DAG that records the snapshots"
    return _framed(HEALTH_TITLE, dag, visitor, lambda: _health(visitor, query))


def task(visitor: Visitor, query: Mapping[str, str]) -> Answer:
    return _framed(TASK_TITLE, "this DAG", visitor, lambda: _task(visitor, query))


def charts(visitor: Visitor, query: Mapping[str, str]) -> Answer:
    source, part = query.get("source", ""), _number(query.get("part", ""))

    def read() -> str:
        return _pages_of([_recorder(visitor, source)])[0].table.charts(part) or ""

    return _in_words(read, "You may not read that task's DAG.")


def action(visitor: Visitor, headers: Mapping[str, str], body: bytes) -> Answer:
    # Another site's form cannot send this content type, and current browsers show its origin.
    is_json = headers.get("content-type") == "application/json"
    if not is_json or headers.get("sec-fetch-site", "same-origin") != "same-origin":
        return Answer("Only the health page itself may send this.", HTTPStatus.FORBIDDEN)
    try:
        asked = Action.model_validate_json(body)
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"])) or "request"
        advice = f"Give a reason of 1 to {LONGEST_TEXT} characters."
        text = advice if field == "reason" else f"The {field} is missing or wrong."
        return Answer(text, HTTPStatus.BAD_REQUEST)

    def do() -> str:
        recorder = _recorder(visitor, asked.source)
        if not visitor.may_edit(recorder.place.dag_id):
            raise Denied
        (page,) = _pages_of([recorder])
        if not page.overview.is_monitors:
            raise Denied
        return act(page.session(), asked, visitor.name)

    return _in_words(do, "This needs the permission to edit the monitor's DAG.")


def _health(visitor: Visitor, query: Mapping[str, str]) -> _Page:
    # The version names its tasks. They only say where to look, with the visitor's own rights.
    names = query.get("version", "").split("|")[1:]
    readable = recorders(visitor.stored, names)
    if not readable and visitor.stored.may_read_every_dag():
        text = (
            "This page follows the DAG that records your snapshots. It fills in once "
            "monitoring_dag, BigQueryMonitorOperator or BigQueryMetadataSnapshotOperator has run."
        )
        return _Page(message_page(HEALTH_TITLE, "No snapshot task has run yet", text, "learning"))
    histories = list(dict.fromkeys(recorder.history for recorder in readable))
    history = query.get("history") or next(iter(histories), None)
    if not (own := [recorder for recorder in readable if recorder.history == history]):
        raise Denied
    frame: dict[str, Any] = {"histories": histories, "history": history}
    try:
        pages = _pages_of(own)
        tasks = {recorder.place._replace(map_index=-1).name for recorder in readable}
        version = "|".join([version_of(pages), *sorted(tasks)])
        if version == query.get("version"):
            return _UNCHANGED
        shown = stored_health(pages)
    except BqmetaError as error:
        heading = "The history could not be read"
        return _Page(message_page(HEALTH_TITLE, heading, str(error)), frame=frame)
    monitors = {source.name for source in shown.sources if source.overview.is_monitors}
    places = [recorder.place for recorder in own if recorder.place.name in monitors]
    frame["editable"] = [place.name for place in places if visitor.may_edit(place.dag_id)]
    data = shown.to_json()
    is_whole = not data["notices"]  # if not, the page gets no version and is read again
    return _Page(render(data), frame=frame | {"version": version if is_whole else ""})


def _task(visitor: Visitor, query: Mapping[str, str]) -> _Page:
    dag_id, run_id, task_id = (query.get(name, "") for name in ("dag_id", "run_id", "task_id"))
    if not dag_id or "~" in (dag_id, run_id, task_id):  # to the REST API, that means all
        raise Denied
    # For a task that is not mapped, Airflow leaves the placeholder in the address.
    place = Place(dag_id, run_id_in_tab(run_id), task_id, _number(query.get("map_index", "")))
    region = {key: query[key] for key in ("region_id", "region_index") if key in query}
    if VERSION >= (3, 4) and len(region) < 2:
        region = visitor.stored.last_region(place)
    task = visitor.stored.task(place, region)
    findings, evidence = (
        visitor.stored.xcom(place, region, k) for k in (FINDINGS_KEY, EVIDENCE_KEY)
    )
    iteration = (task.get("loop_iteration") or {}).get("iteration")
    name = " · ".join(
        [place.name, place.run_id, *([f"iteration {iteration}"] if iteration else [])]
    )
    version = fingerprint(name, task.get("state"), findings, evidence)
    if version == query.get("version"):
        return _UNCHANGED
    page = run_page(TASK_TITLE, findings, evidence, task.get("state"))
    return _Page(page, frame={"version": version, "subtitle": name})


def _recorder(visitor: Visitor, name: str) -> Recorder:
    for recorder in recorders(visitor.stored, [name]):
        if recorder.place.name == name:
            return recorder
    raise Denied


def _pages_of(tasks: Sequence[Recorder]) -> list[StoredPage]:
    connections, pages = {}, []
    for place, ref, project, conn_id, chain, team, stopped, _ in tasks:
        if (key := (project, conn_id, str(chain), team)) not in connections:
            connections[key] = GoogleConnection(conn_id, chain, team).connect(project)
        source = f"{place.dag_id}.{place.task_id}"
        pages.append(StoredPage(place.name, source, ref, connections[key], stopped))
    return pages


def _number(text: str) -> int:
    return int(text[:9]) if text.isdecimal() else -1


def _framed(title: str, dag: str, visitor: Visitor, make: Callable[[], _Page]) -> Answer:
    try:
        page = make()
    except Denied:
        text = f"It needs the permission to read {dag}, with its runs, tasks and XComs."
        html = message_page(title, "You may not see this page", text, "skipped")
        page = _Page(html, HTTPStatus.FORBIDDEN)
    except Exception:  # its text could hold a secret, so only the log has it
        log.exception("The page %r failed", title)
        html = message_page(title, "This page could not be made", _SEE_THE_LOG)
        page = _Page(html, HTTPStatus.INTERNAL_SERVER_ERROR)
    html = add_frame(page.html, is_live=True, **visitor.frame, **page.frame)
    return Answer(html, page.status, "text/html")


def _in_words(work: Callable[[], str], refusal: str) -> Answer:
    try:
        return Answer(work())
    except Denied:
        return Answer(refusal, HTTPStatus.FORBIDDEN)
    except InputError as error:
        return Answer(str(error), HTTPStatus.BAD_REQUEST)
    except BqmetaError as error:
        return Answer(str(error), HTTPStatus.BAD_GATEWAY)
    except Exception:
        log.exception("A request of the health page failed")
        return Answer(f"That failed. {_SEE_THE_LOG}", HTTPStatus.INTERNAL_SERVER_ERROR)
