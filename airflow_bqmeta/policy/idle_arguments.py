"""Refuses a task's argument that could not apply, since it would protect nothing."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.policy import Policy

_OF_THE_TABLE = (
    "since",
    "max_age",
    "warn_after",
    "after",
    "days",
    "shard",
    "require_change",
    "method",
    "margin",
)


def refuse_idle(
    given: Collection[str],
    known: Mapping[str, Any],
    tables: Sequence[Pattern],
    policy: Policy | None,
) -> None:
    """`known` lacks the templates among the arguments, and `policy` is None while it is unread."""
    plain = next((pattern.text for pattern in tables if pattern.literal_table), None)
    method = str(known.get("method")).lower()
    band_keys = [key for key in ("days", "margin") if key in given]
    for key in _OF_THE_TABLE if "partition" in given else ():
        if key in given:
            raise InputError(
                f"{key}: `partition` judges one period, whenever it was written. Give only one."
            )
    if "shard" in given and plain:
        raise InputError(
            f'shard: {plain!r} is one table. Name a family, as in "dataset.events_*", or leave '
            "`shard` out."
        )
    if "after" in given and "by" not in given and policy and not _has_deadline(policy, tables):
        raise InputError('after: it applies only with `by`. Add one, as in by="06:00".')
    if band_keys and method == "learned":
        raise InputError(
            f'{band_keys[0]}: it applies only with method="band". Leave one of them out.'
        )
    is_band = method == "band" or "margin" in given
    if "sensitivity" in given and ("max_age" in given or is_band):
        fixed = "`max_age`" if "max_age" in given else "the band"
        raise InputError(
            f"sensitivity: it tunes a learned limit, and {fixed} replaces that. Leave it out."
        )
    if "trocco_id" in given and policy and not policy.trocco:
        raise InputError("trocco_id: it applies only with TROCCO. Give `trocco_conn_id` too.")


def _has_deadline(policy: Policy, tables: Sequence[Pattern]) -> bool:
    named = (ref for p in tables if p.is_full_name for ref in policy.places_of(p, p.table))
    has_any = any(rule.freshness.by is not None for rule in policy.rules)
    return has_any and all(policy.settings(ref).freshness.by is not None for ref in named)
