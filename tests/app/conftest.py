import pytest

from airflow_bqmeta._sandbox.slack import render


@pytest.fixture
def heard(slack):
    """What Slack has shown since the last call."""

    def new_messages():
        texts = [render(message) for message in slack.messages]
        slack.messages.clear()
        return texts

    return new_messages
