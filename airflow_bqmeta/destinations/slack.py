"""Slack as a destination, by webhook or with a bot token."""

from __future__ import annotations

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from slack_sdk import WebClient, WebhookClient

from airflow_bqmeta.destinations import retries, slack_bot
from airflow_bqmeta.destinations.digest import digest_message
from airflow_bqmeta.destinations.ending_text import with_endings
from airflow_bqmeta.destinations.masking import check_token, check_url
from airflow_bqmeta.destinations.message import Message, literal
from airflow_bqmeta.destinations.protocol import DigestContext, Senders
from airflow_bqmeta.destinations.retries import Refusal, RefusedError, send_or_explain
from airflow_bqmeta.incidents.addresses import address_of
from airflow_bqmeta.incidents.news import Digest, IncidentUpdate
from airflow_bqmeta.incidents.posts import Post
from airflow_bqmeta.model.json_types import Json

_KIND = "slack"
# The SDK logs URLs, and in some versions tokens. This logger has no parent, and logs nothing.
_SILENT = logging.Logger("silent", logging.CRITICAL + 1)


def client_options() -> dict[str, Any]:
    """For each of the SDK's clients, and for the Slack provider's hooks, which make them."""
    handlers = [retries.TransientFaultHandler()]
    return {"timeout": retries.REQUEST_SECONDS, "logger": _SILENT, "retry_handlers": handlers}


class Slack:
    """Only a bot can choose a channel or a thread. The webhook takes what has no channel."""

    def __init__(
        self, webhook: WebhookClient | None = None, bot: WebClient | None = None, channel: str = ""
    ) -> None:
        if webhook:
            check_url(webhook.url, "Slack webhook URL")
        if bot:
            bot.base_url = check_url(bot.base_url, "Slack API URL").rstrip("/") + "/"
            check_token(bot.token or "", "Slack token")
        self._webhook, self._bot, self._channel = webhook, bot, channel
        self.has_channels = bot is not None

    @classmethod
    def connect(cls, url: str = "", token: str = "", channel: str = "", api_url: str = "") -> Slack:
        webhook = WebhookClient(url, **client_options()) if url else None
        bot = WebClient(token, api_url or WebClient.BASE_URL, **client_options()) if token else None
        return cls(webhook, bot, channel)

    @classmethod
    def for_one_try(cls, settings: Json) -> Slack:
        options = {**settings["client"], "logger": _SILENT, "retry_handlers": []}
        if "url" in options:
            return cls(WebhookClient(**options))
        return cls(bot=WebClient(**options), channel=settings["channel"])

    def settings(self) -> Json:
        """What `post` needs, with its secret."""
        by_bot = self._bot and self._channel
        names = ("token", "base_url") if by_bot else ("url",)
        client = self._bot if by_bot else self._webhook
        options = {name: getattr(client, name) for name in (*names, "timeout", "proxy")}
        return {"client": options, "channel": self._channel}

    def address(self, channel: str | None) -> str:
        channel = channel or self._channel
        if self._bot and channel:
            # Only a token's last part changes when it is renewed.
            token = self._bot.token or ""
            return address_of(_KIND, token.rpartition("-")[0] or token, channel)
        assert self._webhook, "a bot with no channel is refused where it is set"
        return address_of(_KIND, self._webhook.url)

    def split(self, digest: Digest) -> Iterator[Digest]:
        """A group's later members and its ending go in the thread of its first message."""
        threads = dict.fromkeys(update.thread for update in digest.updates if update.thread)
        for thread in (None, *threads):
            part = replace(
                digest,
                opened=[update for update in digest.opened if update.thread == thread],
                reminders=[] if thread else digest.reminders,
                ended=[update for update in digest.ended if update.thread == thread],
                coverage=None if thread else digest.coverage,
                thread=thread,
            )
            if part.updates or part.coverage:
                yield part

    def send(self, digest: Digest, context: DigestContext) -> Sequence[Post]:
        channel = digest.channel or self._channel
        if not (self._bot and channel):
            self.post(digest_message(digest, context, has_threads=False))
            return ()
        message = digest_message(digest, context, has_threads=True)
        updated = [*_updated_posts(digest, context)]
        for post in updated:
            slack_bot.update(self._bot, post.id, Message.from_post(post))
        # Where no member's last news came, the reply is its only alert.
        owed = [update.incident.told_to(digest.address).owed_since for update in digest.ended]
        is_loud = bool(digest.thread and owed) and all(owed)
        try:
            sent = slack_bot.post(self._bot, message, channel, digest.thread or "", is_loud=is_loud)
        except RefusedError as error:
            if not (digest.is_former and error.code in slack_bot.CHANNEL_IS_LOST):
                raise
            return updated
        still_open = sum(update.incident.is_open for update in digest.updates)
        return [message.as_post(sent, still_open)] if still_open and not digest.thread else updated

    def test_messages(self, text: str, channels: Sequence[str]) -> Senders:
        post = partial(self.post, Message(literal(text, 1_000)))
        return {"Slack": post} | {name: partial(post, name) for name in channels if self._bot}

    def post(self, message: Message, channel: str | None = None) -> None:
        channel = channel or self._channel
        if self._bot and channel:
            slack_bot.post(self._bot, message, channel)
        else:
            assert self._webhook, "a bot with no channel is refused where it is set"
            _post_to_webhook(self._webhook, message)


def _updated_posts(digest: Digest, context: DigestContext) -> Iterator[Post]:
    by_post: dict[str, list[IncidentUpdate]] = defaultdict(list)
    for update in digest.ended:
        for post_id in update.incident.told_to(digest.address).posts:
            by_post[post_id].append(update)
    for post_id, updates in by_post.items():
        if post_id in context.posts:
            yield with_endings(context.posts[post_id], updates)


def _post_to_webhook(webhook: WebhookClient, message: Message) -> None:
    def send() -> None:
        reply = webhook.send_dict(message.payload())
        status, body = reply.status_code, reply.body.strip()
        if body.startswith("<"):  # a mistyped webhook redirects to a page, which answers 200
            body = "with a web page; check the webhook's URL"
        elif status == 200 and not re.search(r'"ok"\s*:\s*false', body):
            return
        raise Refusal(f"HTTP {status} {slack_bot.with_remedy(body)}", status, reply.headers)

    has_retries = bool(webhook.retry_handlers)
    send_or_explain(send, slack_bot.FAILURE, webhook.url, webhook.timeout, retries=has_retries)
