"""The routes on Airflow 3. Their work runs in threads, off the server's event loop."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, urlencode

import anyio
from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_dag
from fastapi import Depends, FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from airflow_bqmeta._airflow.plugin import views
from airflow_bqmeta._airflow.plugin.stored import Stored
from airflow_bqmeta.report.titles import PREFIX

_SERVER = "bqmeta.server"  # a key of the request's scope

app = FastAPI(openapi_url=None)  # its own documentation pages would need no login


class ServerAtHand:
    """Lets our pages call the REST API inside this process, where no proxy is in the way."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if f"{PREFIX}/" in scope.get("path", ""):
            scope[_SERVER] = self, dict(scope)
        await self._app(scope, receive, send)


@app.get("/health")
def health(user: GetUserDep, request: Request) -> Response:
    return _response(views.health(_visitor(user, request), request.query_params))


@app.get("/task")
def task(user: GetUserDep, request: Request) -> Response:
    return _response(views.task(_visitor(user, request), request.query_params))


@app.get("/charts")
def charts(user: GetUserDep, request: Request) -> Response:
    return _response(views.charts(_visitor(user, request), request.query_params))


@app.post("/action")
async def action(user: GetUserDep, request: Request) -> Response:
    visitor, body = _visitor(user, request), await request.body()
    return _response(await run_in_threadpool(views.action, visitor, request.headers, body))


@app.get("/may-edit", dependencies=[Depends(requires_access_dag("PUT"))])
def may_edit(dag_id: str) -> bool:
    """A route, so that Airflow's guard is used as its own routes use it."""
    return True


def _visitor(user: Any, request: Request) -> views.Visitor:
    def ask(path: str, query: Mapping[str, Any]) -> tuple[int, Any]:
        server, scope = request.scope[_SERVER]
        return anyio.from_thread.run(_get, server, scope, path, query)

    return views.Visitor(
        user.get_name(),
        Stored(ask),
        lambda dag_id: ask(f"{PREFIX}/may-edit", {"dag_id": dag_id}) == (HTTPStatus.OK, True),
    )


async def _get(server: ASGIApp, scope: Scope, path: str, query: Any) -> tuple[int, Any]:
    """The visitor's own request, with its credentials, but for another path."""
    path = scope["path"].rpartition(f"{PREFIX}/")[0] + path
    dropped = (b"accept", b"accept-encoding", b"content-length", b"content-type")
    asked = {
        **scope,
        "method": "GET",
        "path": path,
        "raw_path": quote(path).encode(),
        "query_string": urlencode(query, doseq=True).encode(),
        "headers": [header for header in scope["headers"] if header[0] not in dropped],
    }
    unread: list[Message] = [{"type": "http.request"}]
    sent: list[Message] = []

    async def receive() -> Message:
        if not unread:
            await anyio.sleep_forever()  # the visitor does not hang up
        return unread.pop()

    async def send(message: Message) -> None:
        sent.append(message)

    await server(asked, receive, send)
    return sent[0]["status"], json.loads(b"".join(part.get("body", b"") for part in sent))


def _response(answer: views.Answer) -> Response:
    return Response(answer.text, answer.status, views.HEADERS, answer.media_type)
