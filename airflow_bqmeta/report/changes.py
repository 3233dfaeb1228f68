"""A table's changes as `log`, `explain` and its page give them."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.changes import Change, ChangeLog
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.table_jobs import Act
from airflow_bqmeta.model.time import to_seconds

RECENT = timedelta(days=30)
MOST_RECENT = 7


def recent_changes(target: Target, log: ChangeLog | None = None) -> list[Json]:
    """With no `log`, it goes by what the checks have read."""
    if not (history := target.history):
        return []
    columns = history.schema.changes if history.schema else ()
    log = log or ChangeLog(history, target.jobs.writes, columns)
    return changes_json(log.latest(to_seconds(target.now - RECENT), MOST_RECENT), target.calendar)


def changes_json(changes: Iterable[Change], calendar: Calendar) -> list[Json]:
    return [
        {
            "at": datetime.fromtimestamp(change.at, calendar.zone).isoformat(),
            "is_exact": change.is_timed,
            "inferred": change.is_inferred,
            "change": change.kind,
            "rows_before": change.before,
            "rows_after": change.after,
            "rows_added": change.added,
            "columns": [
                {"name": own.path, "before": own.before, "after": own.after}
                for own in change.columns
            ],
            "by_hand": bool(change.act and change.act.is_by_hand),
            "job": change.act and _job_of(change.act),
        }
        for change in changes
    ]


def _job_of(act: Act) -> Json:
    """Of an earlier job of a series, only who ran it is at hand."""
    facts = act.like.describe()
    return facts if act.job else {k: facts[k] for k in ("user", "dag", "task") if k in facts}
