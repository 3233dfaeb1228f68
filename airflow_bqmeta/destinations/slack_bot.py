"""What only a Slack bot can do: choose a channel, reply in a thread, and update a message."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError

from airflow_bqmeta.destinations.message import Message
from airflow_bqmeta.destinations.retries import Refusal, RefusedError, send_or_explain
from airflow_bqmeta.model.errors import ServiceError

log = logging.getLogger(__name__)

FAILURE = "Slack did not take the message"
CHANNEL_IS_LOST = ("channel_not_found", "not_in_channel", "is_archived")
_REMEDIES = {
    "channel_not_found": "check the channel's name, and that the app was added to it",
    "not_in_channel": "add the app to the channel",
    "is_archived": "the channel is archived",
    "channel_is_archived": "the channel is archived",
    "missing_scope": "give the token the scope chat:write",
    **dict.fromkeys(("invalid_auth", "token_revoked"), "renew the bot token"),
    **dict.fromkeys(("no_service", "invalid_token"), "make a new webhook"),
}


def post(
    bot: WebClient, message: Message, channel: str, under: str = "", *, is_loud: bool = False
) -> str:
    """Gives the message's id, which is its channel's id and its time. `under` is such an id.

    A loud reply also shows in the channel.
    """
    thread = under.partition("/")[2] or None
    send = partial(bot.chat_postMessage, channel=channel, thread_ts=thread)
    try:
        reply = _call(bot, channel, partial(send, reply_broadcast=is_loud or None), message)
    except RefusedError as error:
        if not thread or error.code in CHANNEL_IS_LOST:
            raise
        return post(bot, message, channel)  # the first message may have been deleted
    try:
        for more in message.thread:
            _call(bot, channel, partial(send, thread_ts=thread or reply.get("ts")), more)
    except ServiceError as error:  # the alert was sent, and it says how else to see the rest
        log.warning("The thread under the message is incomplete. %s", error)
    return f"{reply.get('channel')}/{reply.get('ts')}"


def update(bot: WebClient, message_id: str, message: Message) -> None:
    """Raises ServiceError only where a later attempt may work."""
    channel, _, time = message_id.partition("/")
    try:
        _call(bot, channel, partial(bot.chat_update, channel=channel, ts=time), message)
    except RefusedError as error:
        log.warning("An earlier message could not be updated. %s", error)


def with_remedy(code: str) -> str:
    return f"{code}; {_REMEDIES[code]}" if code in _REMEDIES else code


def _call(bot: WebClient, channel: str, method: Callable[..., Any], message: Message) -> Any:
    def send() -> Any:
        try:
            return method(**message.payload())
        except SlackApiError as error:
            raise _refusal(error.response) from None

    failure, retries = f"{FAILURE} for {channel}", bool(bot.retry_handlers)
    return send_or_explain(send, failure, bot.token or "", bot.timeout, retries=retries)


def _refusal(reply: Any) -> Refusal:
    if isinstance(reply, dict):  # how older SDKs hand over a reply that was not JSON
        return Refusal(f"HTTP {reply['status']}", reply["status"], reply["headers"])
    status = reply.status_code
    code = str(reply.data.get("error", "")) if isinstance(reply.data, dict) else ""
    cause = with_remedy(code or "ok: false") if status == 200 else f"HTTP {status} {code}"
    return Refusal(cause, status, reply.headers, code)
