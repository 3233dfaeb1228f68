"""Translates the incidents that earlier releases stored. No other code knows of their layout."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from airflow_bqmeta.incidents.addresses import PAGER, fingerprint, kind_of
from airflow_bqmeta.incidents.events import OF_INCIDENTS, Event
from airflow_bqmeta.model.findings import LOAD, Cause, Harm
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.row_values import mask_values

_FAILED_JOB = re.compile(r"(.*? failed .*? after [^:]*: )(.*?)( \(https?://\S+\))?", re.DOTALL)


def translated(event: Event, policy: str) -> Event:
    """An event that makes no sense stays as it is, and is reported where it is read."""
    if event.kind in OF_INCIDENTS and event.detail and not event.detail.get("group"):
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            old = {key: value for key, value in event.detail.items() if value is not None}
            return event._replace(detail=_incident(old, policy))
    return event


def _incident(old: Json, policy: str) -> Json:
    """Each is a group of its own."""
    key = fingerprint(policy, ".".join(old["ref"]), old.get("first_check", old["check"]))
    addresses = [*old.get("told", ()), *old.get("owed", ())]
    told = {address: {"has_ending": True} for address in old.get("closed", ())}
    told |= {address: _told(old, address, key) for address in addresses}
    message = old["message"]
    if old["check"] == LOAD and (parts := _FAILED_JOB.fullmatch(message)):
        words, error, link = parts.groups("")  # the first release kept a row's values in it
        message = f"{words}{mask_values(error)}{link}"
    return old | {
        "message": message,
        "group": f"{key}-{int(datetime.fromisoformat(old['opened_at']).timestamp())}",
        "rules": dict.fromkeys(old.get("basis", ())[:1], ()),
        "upstream": old.get("upstream") or old.get("context", {}).get("upstream"),
        "told": told,
        "muted": ("", "") if old.get("was_muted") else None,
    }


def _told(old: Json, address: str, key: str) -> Json:
    def own(name: str) -> Any:
        by_address: Mapping[str, Any] = old.get(name, {})
        return by_address.get(address)

    is_owed, cause = address in old.get("owed", ()), old.get("worst_cause", old.get("cause"))
    gravity: int = old.get("told_gravity") or old.get("gravity", 0)
    return {
        "at": own("told"),
        "gravity": gravity,
        "cause": cause,
        "faults": old.get("faults"),
        "notify": old.get("notify"),
        "harm": 0 if is_owed else int(_harm(gravity, cause)),
        "owed_since": old.get("news_at", old["seen_at"]) if is_owed else None,
        "missed": own("missed"),
        "posts": own("posts"),
        "keys": [key] * (kind_of(address) == PAGER),
    }


def _harm(gravity: int, cause: str | None) -> Harm:
    """Whether a table was emptied was not stored, so the graver guess repeats nothing."""
    if gravity != 3:
        return Harm.UNKNOWN if gravity == 1 else Harm.NONE
    by_cause: dict[str | None, Harm] = {Cause.GONE: Harm.GONE, Cause.TRUNCATED: Harm.EMPTIED}
    by_cause[Cause.DOUBLED] = Harm.LOST_OR_DOUBLED
    return by_cause.get(cause, Harm.LATE_OR_SHORT)
