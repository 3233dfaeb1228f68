"""The buttons on a task's page."""

from typing import Any
from urllib.parse import urlencode

from airflow.providers.common.compat import sdk
from airflow.providers.common.compat.sdk import BaseOperatorLink

from airflow_bqmeta._airflow import compat
from airflow_bqmeta.report.titles import PREFIX

CONSOLE_KEY = "console_url"


class ConsoleLink(BaseOperatorLink):
    """Links to the worst table, or else to what the task was asked to check."""

    name = "BigQuery console"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return str(sdk.XCom.get_value(ti_key=ti_key, key=CONSOLE_KEY) or "")


class FindingsLink(BaseOperatorLink):
    """Links to the page of the task's findings."""

    name = "Findings"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        place = {
            name: getattr(ti_key, name) for name in ("dag_id", "run_id", "task_id", "map_index")
        }
        return f"{compat.base_url()}{PREFIX}/task?{urlencode(place)}"


PAGE_LINKS = () if compat.AIRFLOW_3 else (FindingsLink(),)  # Airflow 3 has a tab
