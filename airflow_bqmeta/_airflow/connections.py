"""Private. Turns Airflow Connections into a BigQuery client and destinations."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from airflow.providers.common.compat import sdk

from airflow_bqmeta._airflow.compat import mask_secret
from airflow_bqmeta._airflow.undocumented import connection_of_team
from airflow_bqmeta.model.errors import InputError, ServiceError

if TYPE_CHECKING:
    from airflow_bqmeta.bigquery.connection import Connection
    from airflow_bqmeta.destinations.heartbeat import Heartbeat
    from airflow_bqmeta.destinations.protocol import Destination
    from airflow_bqmeta.destinations.slack import Slack

__all__: list[str] = []


class GoogleConnection:
    """The Google provider's hook, which takes seconds to import, made when it is first needed."""

    def __init__(
        self,
        conn_id: str,
        impersonation_chain: str | Sequence[str] | None,
        team: str | None = None,
    ) -> None:
        """`team` is for the web server. A task's process knows its own."""
        self.conn_id, self.impersonation_chain, self._team = conn_id, impersonation_chain, team

    @cached_property
    def _hook(self) -> Any:
        from airflow.providers.google.cloud.hooks.bigquery import BigQueryHook
        from google.auth.exceptions import GoogleAuthError

        found = _connection("gcp_conn_id", self.conn_id, self._team)

        class Hook(BigQueryHook):
            @classmethod
            def get_connection(cls, conn_id: str) -> Any:
                return found

        hook = Hook(
            gcp_conn_id=self.conn_id,
            impersonation_chain=self.impersonation_chain,
            use_legacy_sql=False,
        )
        try:
            hook.get_credentials()
        except GoogleAuthError as error:
            raise ServiceError(
                f"The Connection {self.conn_id!r} gives no usable Google credentials. Add a key "
                f"to it, or set up Application Default Credentials. ({error.args[0]})"
            ) from None
        return hook

    def connect(self, project: str) -> Connection:
        from airflow_bqmeta.bigquery.connection import Connection

        new_client = partial(self._hook.get_client, project_id=project)
        return Connection(new_client, self._hook.get_credentials())

    def project(self) -> str:
        if not self._hook.project_id:
            raise InputError(
                f"No project is named, and the Connection {self.conn_id!r} has none. "
                "Give `projects`, or write tables as project.dataset.table."
            )
        return str(self._hook.project_id)


def destinations(
    slack_conn_id: str | None,
    slack_channel: str | None,
    webhook_conn_id: str | None,
    apprise_conn_id: str | None,
) -> list[Destination]:
    """The destination that people read comes first."""
    from airflow_bqmeta.destinations import apprise_services
    from airflow_bqmeta.destinations.json_webhook import JsonWebhook

    found: list[Destination] = []
    if slack_conn_id:
        found.append(slack(slack_conn_id, slack_channel))
    if webhook_conn_id:
        found.append(JsonWebhook(_url("webhook_conn_id", webhook_conn_id)))
    if apprise_conn_id:
        urls = password("apprise_conn_id", apprise_conn_id)
        for url in apprise_services.split_urls(urls):
            mask_secret(url)
        found += apprise_services.services(urls, f"apprise_conn_id {apprise_conn_id!r}")
    return found


def heartbeat(conn_id: str | None) -> Heartbeat | None:
    from airflow_bqmeta.destinations.heartbeat import Heartbeat

    return Heartbeat(_url("heartbeat_conn_id", conn_id)) if conn_id else None


def slack(conn_id: str, channel: str | None = None) -> Slack:
    """The Slack provider's hooks read the Connection. The secret's form shows which one fits."""
    from airflow.providers.slack.hooks.slack import SlackHook
    from airflow.providers.slack.hooks.slack_webhook import SlackWebhookHook

    from airflow_bqmeta.destinations.slack import Slack

    connection = _connection("slack_conn_id", conn_id)
    secret = _password("slack_conn_id", connection)
    if "://" in secret or not (connection.conn_type == "slack" or secret.startswith("xox")):
        options = _hook_options(connection, SlackWebhookHook.conn_type)
        webhook = SlackWebhookHook(slack_webhook_conn_id=conn_id, **options).client
        _masked(webhook.url)
        return Slack(webhook=webhook)
    if not (channel := (channel or connection.extra_dejson.get("channel") or "").strip()):
        raise InputError(
            f"slack_conn_id: {conn_id!r} holds a bot token, which needs a channel. Give "
            'slack_channel="#data", or put {"channel": "#data"} in the Connection\'s extra.'
        )
    options = _hook_options(connection, SlackHook.conn_type)
    return Slack(bot=SlackHook(slack_conn_id=conn_id, **options).client, channel=channel)


def password(argument: str, conn_id: str) -> str:
    return _password(argument, _connection(argument, conn_id))


def _hook_options(connection: Any, conn_type: str) -> dict[str, Any]:
    """A hook's `timeout` overrules the Connection's, and ours is only a default."""
    from airflow_bqmeta.destinations.slack import client_options

    def extra(key: str) -> Any:
        given = connection.extra_dejson
        return given.get(f"extra__{conn_type}__{key}") or given.get(key)

    options = client_options()
    with suppress(TypeError, ValueError):
        if extra("timeout") not in (None, ""):
            options["timeout"] = int(extra("timeout"))
        if options["timeout"] > 0 and isinstance(extra("proxy"), str | None):
            return options
    raise InputError(
        f"slack_conn_id: the Connection {connection.conn_id!r} has a `timeout` or `proxy` that "
        'cannot be used. Write them as in {"timeout": 30, "proxy": "http://proxy:3128"}.'
    )


def _url(argument: str, conn_id: str) -> str:
    connection = _connection(argument, conn_id)
    for text in (connection.password, connection.host):
        if text and "://" in text:
            return _masked(text.strip())
    raise InputError(
        f"{argument}: the Connection {conn_id!r} holds no URL. "
        "Put all of it, from https:// on, in its password."
    )


def _connection(argument: str, conn_id: str, team: str | None = None) -> Any:
    with suppress(sdk.AirflowNotFoundException):
        found = connection_of_team(conn_id, team) if team else sdk.BaseHook.get_connection(conn_id)
        if found:
            return found
    raise InputError(
        f"{argument}: there is no Connection {conn_id!r}. Add it under Admin > Connections."
    )


def _password(argument: str, connection: Any) -> str:
    if not (secret := (connection.password or "").strip()):
        raise InputError(
            f"{argument}: the Connection {connection.conn_id!r} has no password. "
            "Put the token or the webhook's URL there."
        )
    mask_secret(secret)
    return secret


def _masked(url: str) -> str:
    """HTTP libraries log a URL's path on its own, and the path is the secret."""
    mask_secret(url)
    try:
        path = urlsplit(url).path
    except ValueError:  # the destination says what is wrong with it
        return url
    if len(path) > 11:
        mask_secret(path)
    return url
