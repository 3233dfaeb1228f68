"""What every destination can do."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from airflow_bqmeta.incidents.addresses import Addressee
from airflow_bqmeta.incidents.daily import DailyRun
from airflow_bqmeta.incidents.news import Digest
from airflow_bqmeta.incidents.posts import Post
from airflow_bqmeta.model.results import RunResult
from airflow_bqmeta.policy.policy import Policy

Senders = Mapping[str, Callable[[], None]]  # by the name of the place that each one sends to


@dataclass(frozen=True)
class DigestContext:
    """The run that a digest comes from."""

    policy: Policy
    now: datetime
    result: RunResult
    events_problem: str | None
    daily: DailyRun
    posts: Mapping[str, Post]
    open_groups: Collection[str]


class Destination(Addressee, Protocol):
    """A method that sends raises ServiceError if it fails, with the cause and with no secret."""

    has_channels: bool  # whether a rule can choose one

    def split(self, digest: Digest) -> Iterable[Digest]:
        """One part for each message. Each is stored as delivered on its own."""

    def send(self, digest: Digest, context: DigestContext) -> Sequence[Post]:
        """Returns the messages that it posted or updated, if this destination can update them."""

    def test_messages(self, text: str, channels: Sequence[str]) -> Senders:
        """One sender for each place that a digest can go to, if the rules name these channels."""
