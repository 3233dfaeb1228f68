"""An event: one row of the `events` table. It holds all of its subject, so the latest one wins."""

import functools
import hashlib
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import BeforeValidator, TypeAdapter

T = TypeVar("T")

MEMORY = timedelta(days=400)  # a run reads no older event
CLOCK_SKEW = timedelta(minutes=10)  # a time later than that was written by a wrong clock
COVERAGE = "coverage:"  # begins the subject that says who has had the first summary

# Also reads SQL's spelling, `2026-06-11 08:00:00+00`, which an emulator may put in stored JSON.
Time = Annotated[
    datetime, BeforeValidator(lambda at: datetime.fromisoformat(at) if isinstance(at, str) else at)
]


class EventKind(StrEnum):
    OPENED = "opened"
    UPDATED = "updated"
    NOTIFIED = "notified"
    RESOLVED = "resolved"
    MUTED = "muted"
    UNMUTED = "unmuted"
    ACCEPTED = "accepted"
    POSTED = "posted"
    RAN = "ran"


OF_INCIDENTS = (EventKind.OPENED, EventKind.UPDATED, EventKind.NOTIFIED, EventKind.RESOLVED)


class Event(NamedTuple):
    at: datetime
    kind: str
    subject_id: str
    target: str
    check: str | None = None
    expires_at: datetime | None = None  # from then on, the subject can be forgotten
    actor: str | None = None
    detail: Mapping[str, Any] | None = None


def subject_of(kind: str, *names: str) -> str:
    content = "\n".join(names).encode(errors="replace")
    return f"{kind}:{hashlib.sha256(content).hexdigest()[:24]}"


def from_detail(kind: type[T], detail: Mapping[str, Any] | None) -> T:
    """Raises ValueError."""
    value: T = _adapter(kind).validate_python(_without_nulls(detail or {}))
    return value


def to_detail(value: object) -> dict[str, Any]:
    detail: dict[str, Any] = _adapter(type(value)).dump_python(
        value, mode="json", exclude_defaults=True
    )
    return detail


def _without_nulls(detail: Mapping[str, Any]) -> dict[str, Any]:
    present = ((key, value) for key, value in detail.items() if value is not None)
    return {k: _without_nulls(v) if isinstance(v, dict) else v for k, v in present}


_adapter: Callable[[type], TypeAdapter[Any]] = functools.cache(TypeAdapter)
