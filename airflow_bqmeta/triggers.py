"""Triggers, which watch BigQuery from Airflow's triggerer."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from airflow.triggers.base import BaseTrigger, TriggerEvent

from airflow_bqmeta._airflow import compat
from airflow_bqmeta._airflow.connections import GoogleConnection
from airflow_bqmeta._airflow.waiting import Waiting
from airflow_bqmeta.model.errors import BqmetaError, InputError
from airflow_bqmeta.model.time import from_seconds

if TYPE_CHECKING:
    from airflow_bqmeta.checks.targets import Target

__all__ = ["BigQueryTableUpdatedTrigger"]

T = TypeVar("T")
# While a table fills, each look sees a change. So a long wait shows its progress less often.
_QUIET_SHARE, _LONGEST_QUIET_SECONDS = 0.25, 900
_Marks = dict[str, list[float]]  # by table: when it was written, its rows and its bytes


class BigQueryTableUpdatedTrigger(compat.event_trigger_base()):  # type: ignore[misc]
    """Under an AssetWatcher, fires once for each change to a table. Needs Airflow 3.3 or later.

    What it last saw is kept in the asset's state, so a restart neither repeats nor loses a change.

    :param table: `[project.]dataset.table`, a shard family such as `ga4.events_*`, or a pattern.
    :param require_change: By default, an edit of labels does not fire it. True demands that rows
        or bytes moved, and False fires on any new modified time.
    :param poke_interval: The time between looks, in seconds or as a timedelta.
    :param gcp_conn_id: The Google Cloud Connection.
    :param impersonation_chain: The service account to act as, or the chain that leads to it.
    :param queue: The queue of the triggerers that may run it. Needs Airflow 3.4 or later.
    """

    def __init__(
        self,
        table: str,
        *,
        require_change: bool | None = None,
        poke_interval: float | timedelta = 60,
        gcp_conn_id: str = "google_cloud_default",
        impersonation_chain: str | Sequence[str] | None = None,
        queue: str | None = None,
    ) -> None:
        from airflow_bqmeta.policy.arguments import Arguments, is_template

        if queue and compat.VERSION < (3, 4):
            raise InputError("queue: a trigger under an AssetWatcher has one from Airflow 3.4 on.")
        super().__init__(**({"queue": queue} if queue else {}))
        if not compat.KEEPS_ASSET_STATE:
            raise InputError(
                "BigQueryTableUpdatedTrigger needs Airflow 3.3 or later. Before that, schedule "
                "the DAG and start it with a BigQueryFreshnessSensor."
            )
        if not isinstance(table, str) or is_template(table):
            raise InputError(f"table: {table!r} is not a name. A trigger takes no template.")
        self._arguments = Arguments(tables=table)
        self._arguments.validate()
        if isinstance(poke_interval, timedelta):
            poke_interval = poke_interval.total_seconds()
        if not isinstance(poke_interval, int | float) or not poke_interval > 0:
            raise InputError(f"poke_interval: {poke_interval!r} is not a number of seconds.")
        self.table = table
        self.require_change = require_change
        self.poke_interval = poke_interval
        self.gcp_conn_id = gcp_conn_id
        chain = impersonation_chain
        self.impersonation_chain = chain if isinstance(chain, str | None) else list(chain)
        self._google = GoogleConnection(gcp_conn_id, self.impersonation_chain)

    def serialize(self) -> tuple[str, dict[str, Any]]:
        names = ("table", "require_change", "poke_interval", "gcp_conn_id", "impersonation_chain")
        return _path_of(self), {name: getattr(self, name) for name in names}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        store, key = self.asset_state_store, f"bqmeta:{self.table}"
        if store is None:
            raise InputError("Put BigQueryTableUpdatedTrigger under an AssetWatcher.")
        known: _Marks | None = await store.aget(key)
        while True:
            try:
                live = await _off_the_loop(self._read)
                # The first look only sets the mark: deploying a DAG is no change to its table.
                changed = (
                    await _off_the_loop(partial(self._changed, known, live))
                    if known is not None
                    else []
                )
            except BqmetaError as error:
                self.log.error("Could not read %s, and will try again: %s", self.table, error)
                self._google = GoogleConnection(self.gcp_conn_id, self.impersonation_chain)
            else:
                if changed:
                    yield TriggerEvent({"tables": {t: _described(live[t]) for t in changed}})
                elif not live and known is None:
                    self.log.warning("%s is not there yet. Names are case-sensitive.", self.table)
                # A table that is away for a moment keeps its mark, and a mark never goes back.
                marks = {**(known or {})}
                marks |= {t: m for t, m in live.items() if t not in marks or m[0] >= marks[t][0]}
                if marks != known:
                    await store.aset(key, marks)
                    known = marks
            await asyncio.sleep(self.poke_interval)

    def _changed(self, known: _Marks, live: _Marks) -> list[str]:
        from airflow_bqmeta.checks.lateness.last_write import last_write

        modified = {t for t, mark in live.items() if t not in known or mark[0] > known[t][0]}
        alike = {t for t in modified if t in known and live[t][1:] == known[t][1:]}
        if self.require_change is False:
            return sorted(modified)
        if alike and self.require_change is None:  # it may have been rebuilt with the same rows
            writes = {str(t.ref): last_write(t).at for t in self._targets(settles_edits=True)}
            alike = {t for t in alike if t not in writes or writes[t].timestamp() <= known[t][0]}
        return sorted(modified - alike)

    def _read(self) -> _Marks:
        states = {str(t.ref): t.live for t in self._targets(settles_edits=False) if t.live}
        return {table: [s.written.timestamp(), s.total_rows, s.size] for table, s in states.items()}

    def _targets(self, *, settles_edits: bool) -> list[Target]:
        from airflow_bqmeta.app.gates import live_targets
        from airflow_bqmeta.app.session import Session

        session = Session(self._arguments.policy(self._google.project), self._google.connect)
        return live_targets(session, self._arguments.patterns, settles_edits=settles_edits)


class _SensorTrigger(BaseTrigger):
    """Looks as its sensor does. It wakes the sensor to end the wait, or to show its progress."""

    def __init__(self, waiting: str, poke_interval: float, silent_fail: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.waiting, self.poke_interval, self.silent_fail = waiting, poke_interval, silent_fail

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return _path_of(self), {
            n: getattr(self, n) for n in ("waiting", "poke_interval", "silent_fail")
        }

    async def run(self) -> AsyncIterator[TriggerEvent]:
        waiting = Waiting.from_text(self.waiting)
        shown, began = waiting.progress, time.time()
        quiet = min(_QUIET_SHARE * (began - waiting.started), _LONGEST_QUIET_SECONDS)
        # It sleeps first: the sensor has just looked, and takes the last look too.
        while (left := waiting.seconds_left()) > 0:
            await asyncio.sleep(min(self.poke_interval, left))
            if waiting.seconds_left() > 0 and await self._is_settled(waiting):
                break
            if waiting.progress != shown and time.time() - began >= quiet:
                break  # only a worker can write what the task's tab shows
        yield TriggerEvent({"waiting": waiting.to_text()})

    async def _is_settled(self, waiting: Waiting) -> bool:
        from airflow_bqmeta._airflow.results import in_a_line

        before = waiting.progress
        try:
            look = await _off_the_loop(waiting.look)
        except BqmetaError as error:
            self.log.error("Could not look: %s", error)
            return not self.silent_fail
        if look.awaited and waiting.progress != before:
            self.log.info("Waiting for %s", in_a_line(look.awaited))
        return not (self.silent_fail if look.faults else look.awaited)


def _described(mark: list[float]) -> dict[str, Any]:
    return {"last_modified": from_seconds(mark[0]).isoformat(), "rows": mark[1]}


def _path_of(trigger: object) -> str:
    return f"{type(trigger).__module__}.{type(trigger).__qualname__}"


async def _off_the_loop(work: Callable[[], T]) -> T:
    """Unlike `asyncio.to_thread`, this lets the thread fetch a Connection on Airflow 3.1."""
    from asgiref.sync import sync_to_async

    # Clear cancels the trigger. If that cuts a request to Airflow 3.1 short, its triggerer exits.
    return await asyncio.shield(sync_to_async(work, thread_sensitive=False)())
