"""Freshness: a table was written when it should have been."""

from airflow_bqmeta.checks.check import Check, unless_confirmed
from airflow_bqmeta.checks.lateness.judge import lateness
from airflow_bqmeta.checks.question import Question
from airflow_bqmeta.model.findings import FRESHNESS, Cause
from airflow_bqmeta.policy.settings import Settings


def _needs_history(settings: Settings, question: Question) -> bool:
    return not (question.wait or settings.freshness.has_limit or "shard" in question.limits)


CHECK = Check(
    FRESHNESS,
    lambda targets, batch: map(batch.once(lateness).get, targets),
    reports_skips=True,
    needs_history=_needs_history,
    learns=lambda settings, question: not (question.wait or settings.freshness.max_age),
    needs_neighbours=lambda settings, question: (
        not (question.wait or settings.freshness.is_explicit)
    ),
    needs_slices=lambda s, question: (
        s.freshness.due_slice is not None or not (question.wait or s.freshness.max_age)
    ),
    doubt=unless_confirmed(Cause.STALLED, Cause.EMPTY),
    reports_lateness=True,
)
