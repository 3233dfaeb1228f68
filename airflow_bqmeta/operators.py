"""Operators that record and check BigQuery's metadata.

All of them take these arguments, each a template:

:param config: A policy: a dict, or the path of a YAML or tblmonit TOML file, which may be
    relative to the DAG's file.
:param projects: Replaces those of `config`. With neither, it is the projects that `tables` names,
    or else the Connection's.
:param timezone, holidays, history, history_location, job_project: Replaces that key of `config`.
:param exclude: Patterns to leave out, besides those of `config`.
:param gcp_conn_id: The Google Cloud Connection.
:param impersonation_chain: The service account to act as, or the chain that leads to it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from typing import TYPE_CHECKING, Any

from airflow_bqmeta._airflow.recording import RecordingTask
from airflow_bqmeta._airflow.task import Gate, Names
from airflow_bqmeta.model.errors import InputError, ServiceError

if TYPE_CHECKING:
    from airflow.providers.common.compat.sdk import Context

    from airflow_bqmeta.checks.dataset_targets import DatasetTargets
    from airflow_bqmeta.policy.arguments import Arguments

__all__ = [
    "BigQueryFreshnessCheckOperator",
    "BigQueryGrowthCheckOperator",
    "BigQueryLoadCheckOperator",
    "BigQueryMetadataSnapshotOperator",
    "BigQueryMonitorOperator",
    "BigQuerySchemaCheckOperator",
]

_ELSEWHERE = {
    "settle": "an operator does not wait. Give it to a BigQueryFreshnessSensor before this task.",
    "match": "it is about lateness. Give it to a BigQueryFreshnessCheckOperator or to a sensor.",
}


class BigQueryMetadataSnapshotOperator(RecordingTask):
    """Add every table's metadata to the history, stamped with the wall clock."""

    ui_color = "#d2e3fc"

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._check_arguments()

    def execute(self, context: Context) -> None:
        from airflow_bqmeta._airflow.results import raise_for
        from airflow_bqmeta.app.checking import record_snapshot
        from airflow_bqmeta.app.page_writing import PageWriter

        with self._recording(context) as session:
            held: list[DatasetTargets] = []
            result = record_snapshot(session, held)
            self._publish(context, session.policy, result)
            PageWriter(session).write_history(held)
        raise_for(result.problems)


class BigQueryMonitorOperator(RecordingTask):
    """All that `bqmeta run` does: record, run every check, and tell the team what changed.

    :param slack_conn_id: A Slack Incoming Webhook or Slack API Connection.
    :param slack_channel: Where a bot token posts what no rule routes elsewhere.
    :param webhook_conn_id: A Connection whose password is a URL that takes the digest as JSON.
    :param apprise_conn_id: A Connection whose password is one or more Apprise URLs.
    :param heartbeat_conn_id: A Connection whose password is a URL to ping after a run that worked.
    :param trocco_conn_id: A Connection whose password is a TROCCO API key.
    """

    template_fields = (*RecordingTask.template_fields, "slack_conn_id", "slack_channel")
    ui_color = "#aecbfa"

    def __init__(
        self,
        *,
        slack_conn_id: str | None = None,
        slack_channel: str | None = None,
        webhook_conn_id: str | None = None,
        apprise_conn_id: str | None = None,
        heartbeat_conn_id: str | None = None,
        trocco_conn_id: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.slack_conn_id = slack_conn_id
        self.slack_channel = slack_channel
        self.webhook_conn_id = webhook_conn_id
        self.apprise_conn_id = apprise_conn_id
        self.heartbeat_conn_id = heartbeat_conn_id
        self.trocco_conn_id = trocco_conn_id
        self._check_arguments()

    def execute(self, context: Context) -> None:
        from airflow_bqmeta._airflow import connections
        from airflow_bqmeta._airflow.results import raise_for
        from airflow_bqmeta._airflow.telemetry import send_counts
        from airflow_bqmeta.app.page_writing import PageWriter
        from airflow_bqmeta.app.run import run_and_tell
        from airflow_bqmeta.report.muted import counts_of

        with self._recording(context, self.trocco_conn_id) as session:
            destinations = connections.destinations(
                self.slack_conn_id, self.slack_channel, self.webhook_conn_id, self.apprise_conn_id
            )
            heartbeat = connections.heartbeat(self.heartbeat_conn_id)
            page = PageWriter(session)
            alerted = run_and_tell(
                session, destinations, heartbeat, with_evidence=True, observer=page.take
            )
            self._publish(context, session.policy, alerted.result, alerted.state.mute_for)
            page.write_run(alerted.result)
            counts = counts_of(alerted.result, alerted.state.mute_for)
            send_counts(context["ti"], counts, alerted.result.watched)
            if alerted.delivery_error:  # comes first, since only a retry can mend it
                raise ServiceError(alerted.delivery_error)
        raise_for(alerted.blocking, told=alerted.told)


class _CheckOperator(Gate):
    """A gate: it judges as `bqmeta check --tables` does, and writes nothing."""

    template_fields = (
        *Gate.template_fields,
        "tables",
        "since",
        "severity",
        "min_rows",
        "partition",
    )
    _check: str
    _rule_keys: Sequence[str] = ("severity", "sensitivity")
    _limit_keys: Sequence[str]

    def __init__(
        self,
        *,
        tables: Names | None = None,
        since: str | datetime | None = None,
        severity: str | None = None,
        min_rows: int | str | None = None,
        partition: str | date | None = None,
        **kwargs: Any,
    ) -> None:
        for name in _ELSEWHERE.keys() & kwargs.keys():
            raise InputError(f"Task {kwargs.get('task_id')!r}: {name}: {_ELSEWHERE[name]}")
        super().__init__(**kwargs)
        self.tables = tables
        self.since = since
        self.severity = severity
        self.min_rows = min_rows
        self.partition = partition

    def _arguments(self) -> Arguments:
        return replace(
            super()._arguments(),
            tables=self.tables,
            since=self.since,
            min_rows=self.min_rows,
            partition=self.partition,
            dag_zone=self._dag_zone(),
            check=self._check,
            rule={key: getattr(self, key) for key in self._rule_keys},
            limits={key: getattr(self, key) for key in self._limit_keys},
        )

    def _judge(
        self,
        context: Context,
        trocco_conn_id: str | None = None,
        job_id: str | None = None,
        **more: Any,
    ) -> None:
        from airflow_bqmeta._airflow.results import raise_for
        from airflow_bqmeta.app.event_log import EventLog
        from airflow_bqmeta.app.gates import check_gate
        from airflow_bqmeta.app.live.reading import Reading
        from airflow_bqmeta.model.findings import Status
        from airflow_bqmeta.model.results import outcome
        from airflow_bqmeta.policy.plan import Plan
        from airflow_bqmeta.report.muted import no_mute, with_mark

        with self._session(trocco_conn_id) as session:
            arguments, policy = self._arguments(), session.policy
            gate = arguments.gate(policy)._replace(**more)
            plan = Plan(policy, [self._check], arguments.patterns, gate)
            result = check_gate(Reading(session, plan, job_id=job_id))
            has_failed = outcome(result.problems) is Status.FAIL
            mute_for = EventLog(session).read_only().mute_for if has_failed else no_mute
        self._publish(context, session.policy, result)
        raise_for([with_mark(finding, mute_for) for finding in result.problems])


def _with_templates(*names: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*_CheckOperator.template_fields, *names)))


class BigQueryFreshnessCheckOperator(_CheckOperator):
    """Fail when a table is late, empty or gone. With no limit, each table's schedule is learned.

    :param tables: A `[project.]dataset.table` pattern, or a list. By default, every table.
    :param since: Also demand a write at or after this time.
    :param partition: Judge only this period, such as `{{ ds }}` or `yesterday`.
    :param min_rows: Each table must have at least this many rows. 0 lets an empty table pass.
    :param match: `all` by default. With `any`, one table that is on time is enough.
    :param by, after, days, max_age, warn_after, shard, require_change: As in a rule's `freshness`.
    :param severity, sensitivity: As in a rule.
    """

    _check = "freshness"
    _limit_keys = ("by", "after", "days", "max_age", "warn_after", "shard", "require_change")
    template_fields = _with_templates(*_limit_keys, "sensitivity", "match")
    ui_color = "#ceead6"

    def __init__(
        self,
        *,
        by: str | time | None = None,
        after: str | time | None = None,
        days: str | Sequence[str | int] | None = None,
        max_age: str | timedelta | None = None,
        warn_after: str | timedelta | None = None,
        shard: str | int | None = None,
        require_change: bool | str | None = None,
        match: str | None = None,
        sensitivity: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.by = by
        self.after = after
        self.days = days
        self.max_age = max_age
        self.warn_after = warn_after
        self.shard = shard
        self.require_change = require_change
        self.match = match
        self.sensitivity = sensitivity
        self._check_arguments()

    def _arguments(self) -> Arguments:
        return replace(super()._arguments(), match=self.match)

    def execute(self, context: Context) -> None:
        self._judge(context)


class BigQueryGrowthCheckOperator(_CheckOperator):
    """Fail when a load is empty, short, doubled or missing, judged against the history.

    :param tables: A `[project.]dataset.table` pattern, or a list. By default, every table.
    :param since: Also demand a write at or after this time.
    :param partition: Judge only this period, such as `{{ ds }}` or `yesterday`.
    :param method, days, margin, min_rows, direction: As under `growth` in a rule.
    :param severity, sensitivity: As in a rule.
    :param report_stalls: False leaves stalled and missing tables to the DAG's freshness check.
    """

    _check = "growth"
    _limit_keys = ("method", "days", "margin", "min_rows", "direction")
    template_fields = _with_templates(*_limit_keys, "sensitivity")
    ui_color = "#feefc3"

    def __init__(
        self,
        *,
        method: str | None = None,
        days: int | str | None = None,
        margin: float | str | None = None,
        direction: str | None = None,
        sensitivity: str | None = None,
        report_stalls: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.method = method
        self.days = days
        self.margin = margin
        self.direction = direction
        self.sensitivity = sensitivity
        self.report_stalls = report_stalls
        self._check_arguments()

    def execute(self, context: Context) -> None:
        self._judge(context, reports_stalls=self.report_stalls)


class BigQueryLoadCheckOperator(_CheckOperator):
    """Fail when a table's latest load failed, wrote too little, skipped rows or ran too long.

    :param tables: A pattern, or a list. By default, the tables for which `config` has `load`.
    :param job_id: Judge this job rather than the latest, as for the task before this one.
    :param since: Also demand a write at or after this time.
    :param partition: Judge only this period, such as `{{ ds }}` or `yesterday`.
    :param min_rows, max_skipped_rows, max_duration, trocco_id: As under `load` in a rule.
    :param severity: As in a rule.
    :param trocco_conn_id: A Connection whose password is a TROCCO API key. Turns `trocco` on.
    """

    _check = "load"
    _rule_keys = ("severity",)
    _limit_keys = ("min_rows", "max_skipped_rows", "max_duration", "trocco_id")
    template_fields = _with_templates(*_limit_keys, "job_id")
    ui_color = "#fad2cf"

    def __init__(
        self,
        *,
        job_id: str | None = None,
        max_skipped_rows: int | str | None = None,
        max_duration: str | timedelta | None = None,
        trocco_id: int | str | None = None,
        trocco_conn_id: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.job_id = job_id
        self.max_skipped_rows = max_skipped_rows
        self.max_duration = max_duration
        self.trocco_id = trocco_id
        self.trocco_conn_id = trocco_conn_id
        self._names_job = job_id is not None
        if self.tables is None and self.config is None:
            raise InputError(f"{self._place}: give `tables`, or a `config` with `load` rules.")
        if job_id is not None and trocco_id is not None:
            raise InputError(f"{self._place}: trocco_id: `job_id` names the job. Give only one.")
        self._check_arguments()

    def _arguments(self) -> Arguments:
        arguments = super()._arguments()
        keys = {**arguments.keys, "trocco": True if self.trocco_conn_id else None}
        # Its `min_rows` is the load's, and reaches the table only through that rule.
        return replace(arguments, keys=keys, min_rows=None, turns_on=self.tables is not None)

    def execute(self, context: Context) -> None:
        from airflow_bqmeta._airflow.results import as_task_errors

        job_id = str(self.job_id).strip() if self._names_job else None
        with as_task_errors(self._place):
            if job_id in ("", "None"):  # what a template gives for an XCom that is not there
                raise InputError(f"job_id: {job_id!r} is not a job's id. Did the load push one?")
        demands = {"keys": [self._check]} if self.tables is not None or job_id else {}
        self._judge(context, self.trocco_conn_id, job_id, **demands)


class BigQuerySchemaCheckOperator(_CheckOperator):
    """Fail when a column was dropped, or changed its type or mode, in the last day.

    It compares with the schemas in the history, so something must take snapshots.

    :param tables: A `[project.]dataset.table` pattern, or a list. By default, every table.
    :param added: Fail on a new column too.
    :param since: Also demand a write at or after this time.
    :param partition: Judge only this period, such as `{{ ds }}` or `yesterday`.
    :param min_rows: Each table must have at least this many rows. 0 lets an empty table pass.
    :param severity: As in a rule. It is `error` by default, whatever the policy says.
    """

    _check = "schema"
    _rule_keys = ("severity",)
    _limit_keys = ("added",)
    template_fields = _with_templates(*_limit_keys)
    ui_color = "#e9d2fd"

    def __init__(self, *, added: bool | str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.added = added
        self._check_arguments()

    def execute(self, context: Context) -> None:
        self._judge(context, keys=self._limit_keys)  # the task itself is the demand
