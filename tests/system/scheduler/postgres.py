"""PostgreSQL for Airflow 2, whose scheduler runs only one task at a time on SQLite."""

import os
import shutil
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from airflow_bqmeta._demo.processes import free_port
from tests.system.scheduler.home import OpenHome


@contextmanager
def running_postgres():
    """Gives its URL."""
    debians = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
    if not (pg_ctl := shutil.which("pg_ctl") or next(iter(debians), None)):
        pytest.fail("These tests need PostgreSQL. On Debian: apt-get install postgresql")
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory(prefix="bqmeta-postgres-") as folder:

        def control(*arguments):
            command = [pg_ctl, "--silent", "--pgdata", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True)

        if user:
            shutil.chown(folder, user)
        port = free_port()
        control("init", "-o", "--no-sync --auth=trust --username=airflow --encoding=UTF8")
        options = f"-F -h 127.0.0.1 -p {port} -k {folder} -c timezone=UTC"
        control("start", "--log", f"{folder}/log", "-o", options)
        try:
            yield f"postgresql://airflow@127.0.0.1:{port}/postgres"
        finally:
            control("stop", "--mode", "immediate")


class PostgresHome(OpenHome):
    def __init__(self, url, *arguments, env, **keys):
        parallel = {
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": url,
            "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
            # Its forked workers close the pooled connections that their parent goes on using.
            "AIRFLOW__DATABASE__SQL_ALCHEMY_POOL_ENABLED": "false",
        }
        super().__init__(*arguments, env=env | parallel, **keys)
        self._url = url

    def query(self, sql, *parameters):
        from psycopg2 import connect, extras

        with closing(connect(self._url)) as database, database:
            cursor = database.cursor(cursor_factory=extras.RealDictCursor)
            cursor.execute(sql.replace("?", "%s"), parameters)
            return cursor.fetchall() if cursor.description else []
