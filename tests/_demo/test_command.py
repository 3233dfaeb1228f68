import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import requests
from click.testing import CliRunner

from airflow_bqmeta._demo.airflow_home import AIRFLOW_3
from airflow_bqmeta._demo.processes import Process
from airflow_bqmeta._demo.shop import FAULTS
from airflow_bqmeta.cli import bqmeta
from tests._demo.waiting import eventually, has_ended
from tests.report.reading import stories_of

ROOT = Path(__file__).parents[2]
DEMO = [sys.executable, "-m", "airflow_bqmeta.cli", "demo"]


@pytest.fixture
def temporary(tmp_path):
    (folder := tmp_path / "tmp").mkdir()
    return folder


def test_without_the_extra_it_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    result = CliRunner().invoke(bqmeta, ["demo"])
    assert result.exit_code == 2
    assert "needs duckdb: run pip install '.[sandbox]'" in result.stderr


def unpacked_wheel(folder):
    """Built from a copy, since a build writes beside its source."""
    source = folder / "source"
    for name in ("airflow_bqmeta", "dags"):
        no_caches = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=no_caches)
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    shutil.unpack_archive(next(folder.glob("*.whl")), folder / "site", "zip")
    shutil.rmtree(source)
    return folder / "site"


@pytest.mark.slow
def test_the_demo_runs_from_a_wheel_and_leaves_only_its_report(tmp_path, temporary):
    site = unpacked_wheel(tmp_path)
    (here := tmp_path / "here").mkdir()
    env = {**os.environ, "PYTHONPATH": str(site), "TMPDIR": str(temporary)}
    where = [sys.executable, "-c", "import airflow_bqmeta; print(airflow_bqmeta.__file__)"]
    assert subprocess.check_output(where, env=env, cwd=here, text=True).startswith(str(site))

    done = subprocess.run(DEMO, env=env, cwd=here, capture_output=True, encoding="utf-8")

    assert done.returncode == 0, done.stderr
    assert f"All {len(FAULTS)} faulty tables were reported" in done.stdout
    assert "Start with raw_app.payments" in done.stdout
    report = Path(done.stdout.split()[-1])
    assert "acme-prod.raw_app.order_items" in stories_of(report.read_text(encoding="utf-8"))
    assert [path for path in temporary.rglob("*") if path.is_file()] == [report]
    assert list(here.iterdir()) == []


@pytest.mark.scheduler
@pytest.mark.skipif(not AIRFLOW_3, reason="it logs in through Airflow 3's API")
def test_serve_runs_on_loopback_until_ctrl_c(tmp_path, temporary):
    env = {**os.environ, "TMPDIR": str(temporary)}
    demo = Process("demo", [*DEMO, "--serve"], env, tmp_path)

    def printed(pattern):
        return eventually(lambda: demo.require_running() or re.search(pattern, demo.output()))

    try:
        url, name, password = printed(r"Airflow: +(\S+)\nLogin: +(\S+) / (\S+)").groups()
        assert requests.get(f"{url}/api/v2/dags").status_code == 401
        login = requests.post(f"{url}/auth/token", json={"username": name, "password": password})
        assert login.json()["access_token"]
        assert printed("now watching 26 tables")
        family = demo.family()
        ids = {member.pid for member in family}
        listening = [c for c in psutil.net_connections() if c.pid in ids and c.status == "LISTEN"]
        assert {c.laddr.ip for c in listening} == {"127.0.0.1"}

        family[0].send_signal(signal.SIGINT)

        assert eventually(lambda: all(map(has_ended, family)))
        assert demo.finish().endswith("Stopped.\n")
        assert [path for path in temporary.rglob("*") if path.is_file()] == []
    finally:
        demo.stop(grace_seconds=30)
