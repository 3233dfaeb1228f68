"""Asks BigQuery what it remembers of tables that are new to the history.

Where jobs are denied, the tables learn from their snapshots alone. Where they are too many for one
run, or after any other fault, each table gets a bookmark from which the next run goes on.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from airflow_bqmeta.app.live.tables import Depth
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.client import TimeShare
from airflow_bqmeta.bigquery.errors import BigQueryError
from airflow_bqmeta.bigquery.jobs import LIST_ALL, PastWrites, past_writes
from airflow_bqmeta.model.history import DatasetHistory, table_state
from airflow_bqmeta.model.inference import from_writes, may_reach_further
from airflow_bqmeta.model.past import Bookmark
from airflow_bqmeta.model.snapshots import TABLE, Snapshot, TableState
from airflow_bqmeta.model.states import SEEN
from airflow_bqmeta.model.time import to_seconds
from airflow_bqmeta.model.wording import count, moment
from airflow_bqmeta.policy.plan import Plan

ACTIVE = timedelta(days=8)  # a table not written for longer has no routine to learn
SETTLED = timedelta(days=2)  # a younger table in a known dataset is just new, or temporary
JOBS_LOOKBACK = timedelta(days=42)
MAX_JOB_PAGES = 20  # of one listing
SHARE_OF_TIMEOUT = 0.25
RETRIED_FOR = timedelta(days=2)  # by runs that get no further

_Listing = tuple[str, datetime]  # a project's jobs, back from that time


class DayOne:
    def __init__(self, session: Session, plan: Plan, depth: Depth) -> None:
        self._session, self._scope, self._now = session, plan.scope, session.now
        self._records = depth is Depth.RECORD
        self._share = TimeShare(session.policy.timeout * SHARE_OF_TIMEOUT)
        self._listed: dict[_Listing, PastWrites | BigQueryError] = {}
        self._unfinished: Counter[_Listing] = Counter()  # tables

    def add_histories(self, pairs: Sequence[tuple[Snapshot, DatasetHistory]]) -> None:
        # A gate reads only its own tables, and jobs can be listed only for a whole project.
        is_off = self._scope.patterns or self._session.policy.lineage is False
        for snapshot, history in () if is_off else pairs:
            for name, live in snapshot.tables.items():
                start = self._start(live, history)
                if start and self._scope.covers(snapshot.ref._replace(table=name)):
                    bookmark = self._rebuild(snapshot, *start)
                    if bookmark != history.bookmarks.get(name):
                        snapshot.bookmarks[name] = bookmark

    def _start(
        self, live: TableState, history: DatasetHistory
    ) -> tuple[TableState, Bookmark] | None:
        """The table's earliest known state, and where to read from. None if no more is wanted."""
        now, known = self._now, history.tables.get(live.table_id)
        if live.type != TABLE or live.partitioning:
            return None
        if known is None:
            is_settled = not history.tables or now - live.created > SETTLED
            is_wanted = is_settled and now - live.modified < ACTIVE
            return (live, Bookmark(now, now)) if is_wanted else None
        bookmark = history.bookmarks.get(live.table_id) if self._records else None
        if not bookmark or known.slices or now - bookmark.at > RETRIED_FOR:
            return None
        first = table_state(live.table_id, known.states[0].tolist(), known)
        # Two runs at once may have left the states of one, and the bookmark of the other.
        is_behind = bookmark.write and to_seconds(bookmark.write.at) > known.states[0, SEEN]
        return first, bookmark._replace(write=None) if is_behind else bookmark

    def _rebuild(
        self, snapshot: Snapshot, first: TableState, bookmark: Bookmark
    ) -> Bookmark | None:
        """Adds the states before `first`. Gives the next run's bookmark, if there is more to do."""
        listing = snapshot.project, bookmark.until
        past = self._list(listing)
        if isinstance(past, BigQueryError):
            self._unfinished[listing] += 1
            return None if past.is_denied else bookmark
        writes = past.writes.get(snapshot.ref._replace(table=first.table_id), [])
        if last := bookmark.write:
            writes = [*(write for write in writes if write.at < last.at), last]
        earlier = snapshot.earlier[first.table_id] = from_writes(first, writes)
        if not (past.reached and may_reach_further(first, writes, earlier, past.reached)):
            return None
        self._unfinished[listing] += 1
        at = self._now if past.reached < bookmark.until else bookmark.at
        return Bookmark(at, past.reached, writes[0] if writes else None)

    def _list(self, listing: _Listing) -> PastWrites | BigQueryError:
        (project, until), since = listing, self._now - JOBS_LOOKBACK
        if until <= since:
            return PastWrites({}, None)
        if listing not in self._listed:
            try:
                with self._share.of(self._session.bigquery) as bigquery:
                    past = past_writes(bigquery, project, since, until, MAX_JOB_PAGES)
                self._listed[listing] = past
            except BigQueryError as error:
                self._listed[listing] = error
        return self._listed[listing]

    def notes(self) -> Iterator[str]:
        for listing, number in self._unfinished.items():
            past, whose = self._listed[listing], f"{count(number, 'new table')} of {listing[0]}"
            if isinstance(past, BigQueryError):
                again = "" if past.is_denied else " The next run tries again."
                yield f"The past of {whose} could not be read: {past.explain(LIST_ALL)}.{again}"
            elif past.reached:
                yield (
                    f"The past of {whose} was rebuilt only back to "
                    f"{moment(past.reached, self._now, self._scope.calendar)}, since the "
                    "project has many jobs. Later runs read further back."
                )
