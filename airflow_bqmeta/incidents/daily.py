"""When the daily message falls due."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from airflow_bqmeta.incidents.events import Time
from airflow_bqmeta.model.time import ONE_DAY
from airflow_bqmeta.policy.policy import Policy

DAILY_RUN_KEPT = timedelta(days=8)


@dataclass(frozen=True)
class DailyRun:
    """The first run after `summary_at` that had a given address. What waited goes out with it."""

    daily_at: Time
    off_since: Time | None = None  # the run before that one, if that was long ago
    projects: tuple[str, ...] = ()
    watched: int = 0  # tables


def last_summary_time(policy: Policy, now: datetime) -> datetime:
    calendar = policy.calendar
    today = calendar.day_of(now)
    due = calendar.at(today, policy.summary_at)
    return due if due <= now else calendar.at(today - ONE_DAY, policy.summary_at)
