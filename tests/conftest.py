"""Real servers on loopback, and the CLI pointed at them."""

import gc
import json
import os

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from airflow_bqmeta import _deadline
from airflow_bqmeta._sandbox.bigquery import BigQuerySandbox
from airflow_bqmeta._sandbox.scene import Scene
from airflow_bqmeta._sandbox.slack import SlackStandIn, render
from airflow_bqmeta.cli import bqmeta

os.environ.setdefault("NO_GCE_CHECK", "true")  # only `make test-live` unsets it
for name in list(os.environ):  # a developer's own secrets must never be used by a test
    if name.startswith("BQMETA_") and not name.startswith(("BQMETA_LIVE_", "BQMETA_TEST_")):
        del os.environ[name]

gc.set_threshold(50_000)  # as `bqmeta` itself does
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def running_sandbox():
    with BigQuerySandbox() as server:
        yield server


@pytest.fixture(scope="session")
def running_slack():
    with SlackStandIn() as server:
        yield server


@pytest.fixture
def sandbox(running_sandbox, monkeypatch):
    running_sandbox.reset()
    monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", running_sandbox.url)
    monkeypatch.setattr(_deadline, "FIRST_BACKOFF_SECONDS", 0.001)
    return running_sandbox


@pytest.fixture
def scene(sandbox):
    return Scene(sandbox.url)


@pytest.fixture
def slack(running_slack):
    running_slack.reset()
    return running_slack


class Cli:
    """Runs `bqmeta` in this process, in a folder whose policy watches project `p`."""

    def __init__(self, folder):
        self.folder = folder
        self.policy()

    def policy(self, *rules, **keys):
        source = {"projects": ["p"], "rules": list(rules), **keys}
        (self.folder / "bqmeta.yaml").write_text(yaml.safe_dump(source), encoding="utf-8")

    def __call__(self, *args, now=None):
        clock = ["--now", now.isoformat()] if now else []
        return CliRunner().invoke(bqmeta, [*map(str, args), *clock], catch_exceptions=False)

    def json(self, *args, now=None):
        """The printed JSON, with the exit code under `exit`."""
        result = self(*args, "--format", "json", now=now)
        assert result.stdout, result.stderr
        return {**json.loads(result.stdout), "exit": result.exit_code}


@pytest.fixture
def cli(sandbox, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Cli(tmp_path)


@pytest.fixture
def heard(slack):
    """What Slack has shown since the last call."""

    def new_messages():
        texts = [render(message) for message in slack.messages]
        slack.messages.clear()
        return texts

    return new_messages
