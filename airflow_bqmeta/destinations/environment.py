"""The destinations that environment variables set, for the CLI."""

import os
from collections.abc import Sequence

from airflow_bqmeta.destinations.apprise_services import services
from airflow_bqmeta.destinations.heartbeat import Heartbeat
from airflow_bqmeta.destinations.json_webhook import JsonWebhook
from airflow_bqmeta.destinations.protocol import Destination
from airflow_bqmeta.destinations.slack import Slack
from airflow_bqmeta.model.errors import InputError, ServiceError


def from_environment() -> tuple[list[Destination], Heartbeat | None]:
    """The destination that people read comes first."""
    destinations: list[Destination] = []
    url, token, channel = _read("SLACK_WEBHOOK_URL"), _read("SLACK_TOKEN"), _read("SLACK_CHANNEL")
    if url or token:
        destinations.append(Slack.connect(url, token, channel, _read("SLACK_API_URL")))
        if not (url or channel):
            raise InputError("BQMETA_SLACK_TOKEN needs BQMETA_SLACK_CHANNEL, such as '#data'.")
    if url := _read("WEBHOOK_URL"):
        destinations.append(JsonWebhook(url))
    if urls := _read("APPRISE_URL"):
        destinations += services(urls, "BQMETA_APPRISE_URL")
    url = _read("HEARTBEAT_URL")
    return destinations, Heartbeat(url) if url else None


def require_one(destinations: Sequence[Destination]) -> str:
    if not destinations:
        raise ServiceError("set BQMETA_SLACK_WEBHOOK_URL (Airflow uses its Connection)")
    return "a destination is set; --send-test tries it"


def require_channels(destinations: Sequence[Destination]) -> str:
    if not any(destination.has_channels for destination in destinations):
        raise ServiceError("they need a bot token, in BQMETA_SLACK_TOKEN")
    return "a bot token is set, so rules can name channels"


def _read(name: str) -> str:
    """A secret that came from a file often ends in a newline."""
    return os.environ.get(f"BQMETA_{name}", "").strip()
