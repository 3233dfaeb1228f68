"""An address: one real place that takes messages, such as a webhook or a channel.

What was told is kept by address, so the team misses no news after a run with a test webhook.
"""

import hashlib
from typing import Protocol

PAGER = "pager"  # the kind of a paging service, which gets errors only
WEBHOOK = "webhook"  # that of a program, which gets each incident as it comes


class Addressee(Protocol):
    def address(self, channel: str | None) -> str:
        """Where news for a rule's channel goes. None asks for its own place."""


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()[:12]


def address_of(kind: str, account: str, channel: str = "") -> str:
    """`slack:3fa2b1c4d5e6:data`. It is stored, and `account` may be a secret."""
    return ":".join(filter(None, (kind, fingerprint(account), channel.lstrip("#"))))


def event_key(group: str, harm: int) -> str:
    """A paging service alerts once for each key."""
    return f"{group}-{harm}"


def kind_of(address: str) -> str:
    return address.partition(":")[0]


def account_of(address: str) -> str:
    """The address without its channel. All of a bot's channels share it."""
    return ":".join(address.split(":")[:2])


def channel_of(address: str) -> str | None:
    """A channel's id has only capitals and digits, and its name has no capital."""
    channel = "".join(address.split(":", 2)[2:])
    return (channel if channel == channel.upper() else f"#{channel}") or None


def reaches(addressee: Addressee, address: str) -> bool:
    """A bot can still post in a channel that the rules no longer name."""
    return addressee.address(channel_of(address)) == address
