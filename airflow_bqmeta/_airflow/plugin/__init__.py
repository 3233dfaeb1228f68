"""Mounts the pages in Airflow's UI.

Every Airflow process loads this module, so the web code is imported only when a server asks for it.
"""

from functools import cached_property
from typing import Any
from urllib.parse import quote, urlsplit

from airflow.configuration import conf
from airflow.plugins_manager import AirflowPlugin

from airflow_bqmeta._airflow.compat import AIRFLOW_3, VERSION
from airflow_bqmeta.report.titles import HEALTH_TITLE, PREFIX, TASK_TITLE

_PULSE = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" fill="none" stroke="#4f8df5" '
    'stroke-width="2" stroke-linecap="round" stroke-linejoin="round">'
    '<path d="M2 13h5l3-9l4 16l3-7h5"/></svg>'
)
# Unlike an operator's name, this template field also tells a user's subclass of our tasks.
_OUR_TASKS = {"task.template_fields": ["history_location"]}


class _Airflow3Parts:
    @cached_property
    def fastapi_root_middlewares(self) -> list[dict[str, Any]]:
        from airflow_bqmeta._airflow.plugin.airflow3 import ServerAtHand

        return [{"name": HEALTH_TITLE, "middleware": ServerAtHand}]

    @cached_property
    def fastapi_apps(self) -> list[dict[str, Any]]:
        from airflow_bqmeta._airflow.plugin.airflow3 import app

        return [{"name": HEALTH_TITLE, "app": app, "url_prefix": PREFIX}]

    @cached_property
    def external_views(self) -> list[dict[str, Any]]:
        root = urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/") + PREFIX
        task = "dag_id={DAG_ID}&run_id={RUN_ID}&task_id={TASK_ID}&map_index={MAP_INDEX}"
        icon = f"data:image/svg+xml,{quote(_PULSE)}"
        return [
            {
                "name": HEALTH_TITLE,
                "href": f"{root}/health",
                "destination": "nav",
                "url_route": "bqmeta",
                "icon": icon,
            },
            {
                "name": TASK_TITLE,
                "href": f"{root}/task?{task}",
                "destination": "task_instance",
                "url_route": "bqmeta-findings",
                "icon": icon,
                **({"applies_to": _OUR_TASKS} if VERSION >= (3, 4) else {}),
            },
        ]


class _Airflow2Parts:
    appbuilder_menu_items = [{"name": HEALTH_TITLE, "href": "bqmeta.health"}]  # noqa: RUF012

    @cached_property
    def flask_blueprints(self) -> list[Any]:
        from airflow_bqmeta._airflow.plugin.airflow2 import blueprint

        return [blueprint]


_Parts: Any = _Airflow3Parts if AIRFLOW_3 else _Airflow2Parts


class BqmetaPlugin(_Parts, AirflowPlugin):  # type: ignore[misc]
    name = "bqmeta"
