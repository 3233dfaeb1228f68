"""A scratch dataset: in the sandbox and, under the marker `live`, in a real project."""

import io
import json
import os
import uuid
from datetime import timedelta

import pytest
import yaml
from click.testing import CliRunner
from google.cloud import bigquery

from airflow_bqmeta.bigquery.client import BigQuery
from airflow_bqmeta.bigquery.connection import default_connection
from airflow_bqmeta.cli import bqmeta
from airflow_bqmeta.model.names import TableRef

LEFTOVERS_EXPIRE_MS = 2 * 86_400_000  # should the tests be killed


only_real = pytest.mark.parametrize(
    "scratch", [pytest.param("real", marks=pytest.mark.live)], indirect=True
)


def numbers(count):
    return [{"n": n} for n in range(count)]


class Scratch:
    """Everything here goes through BigQuery's own API, so it works on the real one."""

    def __init__(self, project):
        self.client = default_connection(project).new_client()
        self.bigquery = BigQuery(default_connection(project), timedelta(minutes=15))
        self.location = os.environ.get("BQMETA_LIVE_LOCATION", "US")
        self.dataset = TableRef(project, f"bqmeta_scratch_{uuid.uuid4().hex[:12]}")
        self.history = TableRef(project, f"{self.dataset.dataset}_history")

    def create(self):
        for ref in (self.dataset, self.history):
            dataset = bigquery.Dataset(bigquery.DatasetReference(*ref[:2]))
            dataset.location = self.location
            dataset.default_table_expiration_ms = LEFTOVERS_EXPIRE_MS
            self.client.create_dataset(dataset)

    def delete(self):
        for ref in (self.dataset, self.history):
            reference = bigquery.DatasetReference(*ref[:2])
            self.client.delete_dataset(reference, delete_contents=True, not_found_ok=True)

    def ref(self, name):
        return self.dataset._replace(table=name)

    def reference(self, name):
        return bigquery.DatasetReference(*self.dataset[:2]).table(name)

    def load(self, name, rows, schema=({"name": "n", "type": "INTEGER"},), **options):
        config = bigquery.LoadJobConfig(
            schema=list(schema), source_format="NEWLINE_DELIMITED_JSON", **options
        )
        file = io.BytesIO("".join(f"{json.dumps(row)}\n" for row in rows).encode())
        job = self.client.load_table_from_file(
            file, self.reference(name), job_config=config, location=self.location
        )
        return job.result()

    def query(self, sql, **parameters):
        return list(self.bigquery.query(sql, self.location, **parameters))

    def policy(self, *rules, **keys):
        """It excludes the project's other datasets, so that they are not even read."""
        others = [
            f"{item.dataset_id}.*"
            for item in self.client.list_datasets()
            if item.dataset_id != self.dataset.dataset
        ]
        return {
            "projects": [self.dataset.project],
            "history": f"{self.history.project}.{self.history.dataset}",
            "exclude": others,
            "rules": list(rules),
            **keys,
        }


@pytest.fixture(params=["sandbox", pytest.param("real", marks=pytest.mark.live)])
def scratch(request):
    if request.param == "sandbox":
        request.getfixturevalue("sandbox")
        project = "scratch-project"
    elif not (project := os.environ.get("BQMETA_LIVE_PROJECT")):
        pytest.skip("run `make test-live PROJECT=...`")
    made = Scratch(project)
    request.addfinalizer(made.delete)
    made.create()
    return made


@pytest.fixture
def command(scratch, tmp_path):
    def run(*arguments, rules=(), **keys):
        config = tmp_path / "bqmeta.yaml"
        config.write_text(yaml.safe_dump(scratch.policy(*rules, **keys)))
        arguments = [*arguments, "--config", str(config)]
        return CliRunner().invoke(bqmeta, arguments, catch_exceptions=False)

    return run
