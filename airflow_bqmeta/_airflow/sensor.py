"""How a sensor waits: by sleeping, rescheduling or deferring. Only `poke` decides the result."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from time import sleep
from typing import TYPE_CHECKING, Any

from airflow.providers.common.compat import sdk
from airflow.providers.common.compat.sdk import BaseOperator, BaseSensorOperator

from airflow_bqmeta._airflow import compat
from airflow_bqmeta._airflow.task import Gate, Names
from airflow_bqmeta._airflow.task_memory import Memo, TaskMemory
from airflow_bqmeta._airflow.waiting import Waiting
from airflow_bqmeta.model.calendar import Calendar
from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.time import from_seconds

if TYPE_CHECKING:
    from airflow.providers.common.compat.sdk import Context

    from airflow_bqmeta.app.gates import Look
    from airflow_bqmeta.model.findings import Finding
    from airflow_bqmeta.policy.arguments import Arguments

_LIMITS = ("by", "after", "days", "shard")
# The trigger ends the wait itself. Airflow's own timer is for when no triggerer is running.
_TRIGGERER_GRACE = timedelta(minutes=5)


class MetadataSensor(Gate, BaseSensorOperator):
    template_fields: Sequence[str] = (
        *Gate.template_fields,
        "tables",
        "since",
        "partition",
        "match",
        "settle",
        *_LIMITS,
    )
    _trigger_class: type  # Airflow stores its public path, so it is defined outside this package

    def __init__(
        self,
        *,
        tables: Names,
        since: str | datetime | None = None,
        by: str | time | None = None,
        after: str | time | None = None,
        days: str | Sequence[str | int] | None = None,
        shard: str | int | None = None,
        partition: str | date | None = None,
        match: str | None = None,
        settle: str | timedelta | None = None,
        deferrable: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if tables is None:
            raise InputError(f'{self._place}: tables: name what to wait for, as "dataset.table".')
        if since is not None and after is not None:
            raise InputError(
                f"{self._place}: after: `since` says when the period begins. Give one."
            )
        self.tables = tables
        self.since = since
        self.by = by
        self.after = after
        self.days = days
        self.shard = shard
        self.partition = partition
        self.match = match
        self.settle = settle
        self.deferrable = compat.defers_by_default() if deferrable is None else deferrable
        self._waiting: Waiting | None = None
        self._look: Look | None = None
        self._memory: TaskMemory | None = None  # none outside a DAG run
        self._memo: Memo = {}

    def _arguments(self) -> Arguments:
        limits = {key: getattr(self, key) for key in _LIMITS}
        common = super()._arguments()
        return replace(
            common,
            tables=self.tables,
            since=self.since,
            partition=self.partition,
            match=self.match,
            settle=self.settle,
            check="freshness",
            limits=limits,
            dag_zone=self._dag_zone(),
        )

    def _min_rows(self) -> int | None:
        return None

    def _age_is_enough(self) -> bool:
        return False

    def execute(self, context: Context) -> None:
        self._waiting, self._look, self._memo = None, None, {}
        with self._reporting(context):
            while not self._has_arrived(context):
                self._pause(context)

    def execute_complete(self, context: Context, event: dict[str, Any]) -> None:
        """The trigger does not decide the result. It only asks a worker to look again."""
        self._waiting = waiting = Waiting.from_text(event["waiting"])
        self._memory = _memory_of(context)
        self._memo = _attempt(context) | {
            "started": waiting.started,
            "times_out": waiting.times_out,
        }
        if not self._has_arrived(context):
            self._pause(context)

    def resume_execution(
        self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context
    ) -> None:
        """Bypasses the base sensor's method, where `soft_fail` turns denied access into a skip."""
        faults = compat.exceptions()
        timed_out = faults.TaskDeferralTimeout if compat.AIRFLOW_3 else faults.TaskDeferralError
        with self._reporting(context):
            try:
                BaseOperator.resume_execution(self, next_method, next_kwargs, context)
            except (timed_out, faults.TaskDeferralError):
                self.log.warning("The trigger gave no answer. Is a triggerer running?")
                if not self._has_arrived(context):
                    raise

    def poke(self, context: Context) -> bool:
        from airflow_bqmeta._airflow.results import in_a_line, raise_for

        self._waiting = waiting = self._waiting or self._begin(context)
        self._look = look = waiting.look(with_evidence=True)
        raise_for(look.faults)
        if look.awaited and waiting.seconds_left(look) <= 0:
            raise sdk.AirflowSensorTimeout(self._why_given_up())
        if look.awaited:
            self.log.info("Waiting for %s", in_a_line(look.awaited))
            self._show_wait(context, waiting, look)
        return not look.awaited

    def _has_arrived(self, context: Context) -> bool:
        """One poke, with the meanings that Airflow gives to `silent_fail` and `never_fail`."""
        try:
            return self.poke(context)
        except (sdk.AirflowSensorTimeout, sdk.AirflowTaskTimeout, sdk.AirflowSkipException):
            raise
        except Exception as error:
            is_final = isinstance(error, sdk.AirflowFailException | InputError)
            if is_final or not self.silent_fail or not self._memo:
                if self.never_fail:
                    raise sdk.AirflowSkipException(str(error)) from None
                raise
            self.log.error("Could not look: %s", error)
            if self._seconds_left() <= 0:
                raise sdk.AirflowSensorTimeout from None
            return False

    def _pause(self, context: Context) -> None:
        """Until the next poke, and never past the moment of giving up."""
        self._remember()
        left, try_left = max(self._seconds_left(), 0), max(self._memo["times_out"] - _now(), 0)
        if self.deferrable and (waiting := self._waiting):
            self.defer(
                trigger=self._trigger_class(
                    waiting.to_text(), self.poke_interval, self.silent_fail
                ),
                method_name="execute_complete",
                timeout=timedelta(seconds=try_left) + _TRIGGERER_GRACE,
            )
        seconds = self.poke_interval
        if self.exponential_backoff:  # as long again as this try has waited
            seconds = max(seconds, self.timeout - try_left)
            seconds = min(seconds, self.max_wait.total_seconds()) if self.max_wait else seconds
        if self.reschedule:
            next_poke = datetime.now(UTC) + timedelta(seconds=min(seconds, left))
            raise compat.exceptions().AirflowRescheduleException(next_poke)
        sleep(min(seconds, left))

    def _seconds_left(self) -> float:
        """There is no `_waiting` yet while the policy cannot be made."""
        return self._waiting.seconds_left() if self._waiting else self._memo["times_out"] - _now()

    def _show_wait(self, context: Context, waiting: Waiting, look: Look) -> None:
        from airflow_bqmeta._airflow.publishing import push_result
        from airflow_bqmeta.report.muted import no_mute

        seconds = {"since": waiting.started, "until": waiting.gives_up}
        local = waiting.policy.calendar.local
        times = {key: local(from_seconds(int(at))).isoformat() for key, at in seconds.items()}
        if context.get("dag_run"):
            push_result(context["ti"], look.result, no_mute, waiting=times)

    def _recall(self, context: Context) -> Memo:
        """Goes on with the wait that an earlier poke or try of this run began."""
        self._memory, attempt, now = _memory_of(context), _attempt(context), _now()
        memo = self._memory.recall() if self._memory else {}
        # A run that is cleared after its end waits for a new period. Each try has its own timeout.
        is_same_run = bool(memo) and memo["run_began"] == attempt["run_began"]
        is_same_try = is_same_run and memo["try"] == attempt["try"]
        return attempt | {
            "started": memo["started"] if is_same_run else now,
            "times_out": memo["times_out"] if is_same_try else now + self.timeout,
            "counts": memo.get("counts", {}),
        }

    def _begin(self, context: Context) -> Waiting:
        self._memo = memo = self._memo or self._recall(context)
        arguments, policy = self._arguments(), self._policy()
        gate = arguments.gate(policy)
        waiting = Waiting(
            policy,
            [pattern.text for pattern in arguments.patterns],
            self.gcp_conn_id,
            chain if isinstance(chain := self.impersonation_chain, str | None) else list(chain),
            memo["started"],
            memo["times_out"],
            gate.since.timestamp() if gate.since else None,
            self._min_rows(),
            self._age_is_enough(),
            baselines=dict(memo["counts"]),
            limits=list(gate.keys),
            least_rows=gate.min_rows,
            partition=gate.partition.text if gate.partition else None,
            matches_any=gate.matches_any,
            settle=settle.total_seconds() if (settle := arguments.settling()) else None,
        )
        waiting.google = self._google
        return waiting

    def _remember(self, *, has_ended: bool = False) -> None:
        if self._memory and self._memo:
            counts = {"counts": dict(self._waiting.baselines)} if self._waiting else {}
            (self._memory.close if has_ended else self._memory.keep)(self._memo | counts)

    @contextmanager
    def _reporting(self, context: Context) -> Iterator[None]:
        """Publishes the last look when the wait ends, and says what it gave up on."""
        from airflow_bqmeta._airflow.results import Failure, as_task_errors, carrying

        is_paused, may_come_back = False, False
        try:
            with as_task_errors(self._place):
                yield
        except sdk.AirflowSensorTimeout:
            why = self._why_given_up()
            if self.soft_fail or self.never_fail:
                raise sdk.AirflowSkipException(why) from None
            since = self._waiting_since()
            awaited = [replace(f, message=f"{f.message}; {since}") for f in self._problems()]
            raise carrying(sdk.AirflowSensorTimeout(why), Failure(awaited)) from None
        except (sdk.TaskDeferred, compat.exceptions().AirflowRescheduleException):
            is_paused = True
            raise
        except (sdk.AirflowFailException, sdk.AirflowSkipException):
            raise
        except BaseException:
            ti: Any = context["ti"]
            may_come_back = bool(self._memory) and ti.try_number <= ti.max_tries
            raise
        finally:
            if not is_paused:
                self._remember(has_ended=not may_come_back)
                if self._waiting and self._look:
                    self._publish(context, self._waiting.policy, self._look.result)

    def _problems(self) -> Sequence[Finding]:
        return self._look.result.problems if self._look else []

    def _why_given_up(self) -> str:
        from airflow_bqmeta._airflow.results import in_a_line

        what = in_a_line(self._problems()) or f"{self.tables} could not be read"
        return f"Gave up, having {self._waiting_since()}. {what}"

    def _waiting_since(self) -> str:
        from airflow_bqmeta.model.wording import moment

        started = from_seconds(self._memo["started"])
        calendar = self._waiting.policy.calendar if self._waiting else Calendar(UTC)
        return f"waited since {moment(started, datetime.now(UTC), calendar)}"


def _memory_of(context: Context) -> TaskMemory | None:
    return TaskMemory(context["ti"]) if context.get("dag_run") else None


def _attempt(context: Context) -> Memo:
    run: Any = context.get("dag_run")
    began = run.start_date.timestamp() if run and run.start_date else None
    return {"run_began": began, "try": context["ti"].try_number if run else 0}


def _now() -> float:
    return datetime.now(UTC).timestamp()
