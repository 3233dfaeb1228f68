"""The routes on Airflow 2.11. Its web server also requires its CSRF token with each POST."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from airflow.auth.managers.models.resource_details import DagDetails
from airflow.www.extensions.init_auth_manager import get_auth_manager
from flask import Blueprint, Response, current_app, redirect, request, url_for
from flask_wtf.csrf import generate_csrf

from airflow_bqmeta._airflow.plugin import views
from airflow_bqmeta._airflow.plugin.stored import Stored
from airflow_bqmeta.report.titles import PREFIX


def require_login() -> Any:
    manager = get_auth_manager()
    if not manager.is_logged_in():
        return redirect(manager.get_url_login(next_url=request.url))
    return None


def health() -> Any:
    return _response(views.health(_visitor(url_for("Airflow.index")), request.args))


def task() -> Any:
    dag_id, run_id, task_id = (request.args.get(n, "") for n in ("dag_id", "run_id", "task_id"))
    home = url_for("Airflow.grid", dag_id=dag_id, dag_run_id=run_id, task_id=task_id)
    return _response(views.task(_visitor(home), request.args))


def charts() -> Any:
    return _response(views.charts(_visitor(), request.args))


def action() -> Any:
    headers: Any = request.headers
    return _response(views.action(_visitor(), headers, request.get_data()))


def _visitor(home: str | None = None) -> views.Visitor:
    manager = get_auth_manager()
    return views.Visitor(
        manager.get_user_name(),
        Stored(_ask),
        lambda dag_id: manager.is_authorized_dag(method="PUT", details=DagDetails(id=dag_id)),
        {"home": home, "csrf_token": generate_csrf()},
    )


def _ask(path: str, query: Mapping[str, Any]) -> tuple[int, Any]:
    """The visitor's own request, with its credentials, but for another path of this server."""
    dropped = ("HTTP_ACCEPT", "CONTENT_", "werkzeug.request")
    environ = {key: value for key, value in request.environ.items() if not key.startswith(dropped)}
    environ["REQUEST_METHOD"], environ["QUERY_STRING"] = "GET", urlencode(query, doseq=True)
    environ["PATH_INFO"] = path.encode().decode("latin-1")  # as WSGI has it
    with current_app.request_context(environ):
        answer = current_app.full_dispatch_request()
    return answer.status_code, answer.get_json(silent=True)


def _response(answer: views.Answer) -> Any:
    return Response(answer.text, int(answer.status), views.HEADERS, answer.media_type)


blueprint = Blueprint("bqmeta", __name__, url_prefix=PREFIX)
blueprint.before_request(require_login)
blueprint.add_url_rule("/health", view_func=health)
blueprint.add_url_rule("/task", view_func=task)
blueprint.add_url_rule("/charts", view_func=charts)
blueprint.add_url_rule("/action", view_func=action, methods=["POST"])
