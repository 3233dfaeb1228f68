"""Permissions for single DAGs on Airflow 3, whose simple auth manager gives only all or none."""

import json

from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager
from airflow.configuration import conf


class DagRights(SimpleAuthManager):
    def is_authorized_dag(self, **request):
        rights = json.loads(conf.get("tests", "dag_rights")).get(request["user"].username)
        if rights is not None:
            dags = rights[request["method"] != "GET"]
            dag_id = getattr(request.get("details"), "id", None)
            # With no id the question is "any DAG at all?", as Airflow's list pages ask it.
            if not (dag_id in dags if dag_id else dags):
                return False
        return super().is_authorized_dag(**request)

    def filter_authorized_dag_ids(self, *, dag_ids, user, method="GET", **more):
        from airflow.api_fastapi.auth.managers.models.resource_details import DagDetails

        def may(dag_id):
            return self.is_authorized_dag(method=method, details=DagDetails(id=dag_id), user=user)

        return set(filter(may, dag_ids))
