"""Finds a table's one-offs, before its account is brought up to date."""

from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.checks.writers.by_hand import done_by_hand
from airflow_bqmeta.checks.writers.changes import Changes
from airflow_bqmeta.checks.writers.twice import loaded_twice
from airflow_bqmeta.model.one_offs import OneOff


def one_offs(target: Target) -> list[OneOff]:
    if not (target.jobs.by_hand or any(own.last.repeats for own in target.jobs.written)):
        return []
    changes = Changes(target)
    twice = list(loaded_twice(changes, target))
    by_hand = (one for one in done_by_hand(changes) if all(one.seen != t.seen for t in twice))
    return sorted([*twice, *by_hand], key=lambda one: one.seen)
