"""Starts a run by hand, through Airflow's REST API."""

from airflow_bqmeta._demo.airflow_home import AIRFLOW_3


def trigger(api, dag_id, run_id):
    body = {"dag_run_id": run_id, **({"logical_date": None} if AIRFLOW_3 else {})}
    api.call("POST", "dags", dag_id, "dagRuns", body=body)
