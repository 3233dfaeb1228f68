import pytest

from tests.checks.writers.team import Team


@pytest.fixture
def team(scene, cli, slack, monkeypatch):
    monkeypatch.setenv("BQMETA_SLACK_WEBHOOK_URL", slack.webhook_url)
    return Team(scene, cli)
