"""Teams, Google Chat, e-mail, PagerDuty and the other services that Apprise can reach."""

import logging
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from logging.handlers import BufferingHandler
from typing import Any
from urllib.parse import unquote

from airflow_bqmeta.destinations import retries
from airflow_bqmeta.destinations.digest import digest_message
from airflow_bqmeta.destinations.headlines import headline
from airflow_bqmeta.destinations.message import plain_text
from airflow_bqmeta.destinations.protocol import Destination, DigestContext, Senders
from airflow_bqmeta.incidents.addresses import PAGER, address_of
from airflow_bqmeta.incidents.groups import first_to_mend, shared_origin
from airflow_bqmeta.incidents.incident import Incident
from airflow_bqmeta.incidents.news import Digest, IncidentUpdate, by_group
from airflow_bqmeta.incidents.posts import Post
from airflow_bqmeta.incidents.told import Told
from airflow_bqmeta.model.errors import InputError, ServiceError
from airflow_bqmeta.model.wording import count

LONGEST_EVENT = 900  # PagerDuty takes a summary of 1,024 characters
SHORTEST_CHAT = 1000  # a service that takes fewer characters, such as SMS, gets only the start
_BETWEEN_URLS = re.compile(r"[\s,]+(?=[A-Za-z][A-Za-z0-9]*://)")
_PASSWORD = re.compile(r"(?<=://)([^:/@]*):[^/]*@|pass(?:word)?=[^&]*")
# For each paging service: the argument that names an event, and the actions that open and end it.
_PAGERS = {
    **dict.fromkeys(
        ("pagerduty", "firehydrant", "ilert", "incidentio", "opsimates", "signl4", "squadcast"),
        ("dedup", "map", "resolve"),
    ),
    "teampager": ("dedup", "map", "resolve"),
    "pagertree": ("tid", "create", "resolve"),
    "goalerts": ("dedup", "map", "close"),
    "splunk": ("entity_id", "critical", "recovery"),
}
_CANNOT_RESOLVE = ("opsgenie", "jira", "spike", "xmatters", "betterstack")


def split_urls(text: str) -> list[str]:
    return [url for url in _BETWEEN_URLS.split(text.strip()) if url]


def secrets_in(url: str) -> list[str]:
    """Any longer part of a URL may be its token. The longest come first."""
    parts = re.split(r"[/:@?&=]", url.partition("://")[2])
    found = {url, *(text for part in parts for text in (part, unquote(part)) if len(part) > 7)}
    return sorted(found, key=len, reverse=True)


def services(text: str, name: str) -> list[Destination]:
    """`name` is where the URLs were set. Paging services come last."""
    try:
        import apprise  # noqa: F401
    except ImportError:
        raise InputError(
            f"{name} needs Apprise. Install airflow-provider-bqmeta[apprise]."
        ) from None
    found: list[_Service] = []
    for number, url in enumerate(split_urls(text), 1):
        if (plugin := _plugin(url)) is None:
            raise InputError(
                f"{name}: Apprise cannot read URL number {number}. Write it as Apprise's manual "
                "shows for that service, such as mailtos://user:password@example.com, and "
                "percent-encode any @, / or # in a password."
            )
        schemes = plugin.secure_protocol or plugin.protocol
        scheme = schemes if isinstance(schemes, str) else schemes[0]
        is_log = scheme == "betterstack" and plugin.host  # its other kind of URL pages nobody
        if scheme in _CANNOT_RESOLVE and not is_log:
            raise InputError(
                f"{name}: Apprise cannot end a page in {plugin.service_name}, so each would stay "
                "open. Use the service's e-mail address, or the JSON webhook."
            )
        found.append((Pager if scheme in _PAGERS else Chat)(url, scheme, plugin))
    return [*sorted(found, key=lambda service: isinstance(service, Pager))]


class _Service:
    has_channels = False

    def __init__(self, url: str, scheme: str, plugin: Any) -> None:
        self._url, self._scheme = url, scheme
        self._name, self._longest = str(plugin.service_name), int(plugin.body_maxlen)

    def address(self, channel: str | None) -> str:
        """Leaves out the password, which may change, and could be guessed from a fingerprint."""
        kind = PAGER if self._scheme in _PAGERS else f"apprise-{self._scheme}"
        return address_of(kind, _PASSWORD.sub(r"\1", self._url))

    def split(self, digest: Digest) -> Iterable[Digest]:
        return [digest]

    def send(self, digest: Digest, context: DigestContext) -> Sequence[Post]:
        raise NotImplementedError

    def test_messages(self, text: str, channels: Sequence[str]) -> Senders:
        return {self._name: partial(self._notify, "", text, "info")}

    def _notify(self, title: str, body: str, kind: str, **arguments: str) -> None:
        from apprise import Apprise

        added = "&".join(f"{key}={value}" for key, value in arguments.items())
        url = self._url + ("&" if "?" in self._url else "?") * bool(added) + added
        for attempt in range(retries.ATTEMPTS):
            time.sleep(attempt * retries.FIRST_BACKOFF_SECONDS)
            with _apprise_log() as records:
                if Apprise(url).notify(body, title, kind, body_format="text"):
                    return
        cause = " ".join(record.getMessage() for record in records[:2]) or "no reason was given"
        for secret in secrets_in(self._url):
            cause = cause.replace(secret, "***")
        raise ServiceError(
            f"{self._name} did not take the message: {cause[:300].rstrip('.')} "
            f"(tried {retries.ATTEMPTS} times)"
        )


class Chat(_Service):
    """It gets the messages that a Slack webhook would, as plain text."""

    def send(self, digest: Digest, context: DigestContext) -> Sequence[Post]:
        text = plain_text(digest_message(digest, context, has_threads=False))
        title, _, body = text.partition("\n")
        kind = "failure" if digest.opened or digest.reminders else "info"
        overflow = "split" if self._longest >= SHORTEST_CHAT else "truncate"
        self._notify(title, body.strip(), kind, overflow=overflow)
        return ()


class Pager(_Service):
    """It gets one event for each group of errors, and a resolve when the last of them ends."""

    def split(self, digest: Digest) -> Iterator[Digest]:
        empty = replace(digest, opened=[], ended=[])
        yield from (replace(empty, opened=own) for own in by_group(digest.opened).values())
        yield from (replace(empty, ended=own) for own in by_group(digest.ended).values())

    def send(self, digest: Digest, context: DigestContext) -> Sequence[Post]:
        if key := digest.event_key:
            self._event(
                key, _summary(digest.opened, min(self._longest, LONGEST_EVENT)), is_end=False
            )
        # An address that replaces another is sent that one's resolves.
        told = (own for update in digest.ended for own in _told_to(update.incident, digest.address))
        for key in sorted({key for own in told for key in own.keys} - digest.open_keys):
            self._event(key, headline(digest), is_end=True)
        return ()

    def test_messages(self, text: str, channels: Sequence[str]) -> Senders:
        def open_and_resolve() -> None:
            self._event("test", text, is_end=False)
            self._event("test", text, is_end=True)

        return {self._name: open_and_resolve}

    def _event(self, key: str, text: str, *, is_end: bool) -> None:
        key_argument, opens, ends = _PAGERS[self._scheme]
        arguments = {key_argument: f"bqmeta-{key}", "action": ends if is_end else opens}
        self._notify("", text, "success" if is_end else "failure", **arguments)


def _told_to(incident: Incident, address: str) -> Iterable[Told]:
    return [incident.told[address]] if address in incident.told else incident.told.values()


def _summary(updates: Sequence[IncidentUpdate], longest: int) -> str:
    origin = shared_origin([update.incident for update in updates])
    first = min((update.finding for update in updates), key=first_to_mend)
    others = len({update.finding.ref for update in updates}) - 1
    text = f"{origin.words}. " if origin else ""
    text += f"{first.table} {first.message}"
    rest = f". {count(others, 'more table')} with the same cause." if others else ""
    rest += f" Runbook: {first.runbook}" if first.runbook else ""
    return text[: max(longest - len(rest), 0)] + rest


def _plugin(url: str) -> Any:
    from apprise import Apprise

    with _apprise_log():
        return Apprise.instantiate(url)


@contextmanager
def _apprise_log() -> Iterator[list[logging.LogRecord]]:
    """Apprise logs URLs, so its log goes only here. So does urllib3's, which has their paths."""
    handler = BufferingHandler(1_000)
    handler.setLevel(logging.WARNING)
    loggers = {
        logger: logger.propagate for logger in map(logging.getLogger, ("apprise", "urllib3"))
    }
    for logger in loggers:
        logger.addHandler(handler)
        logger.propagate = False
    try:
        yield handler.buffer
    finally:
        for logger, propagate in loggers.items():
            logger.removeHandler(handler)
            logger.propagate = propagate
