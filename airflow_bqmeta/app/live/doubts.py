"""Fetches what would settle the findings that are in doubt."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from airflow_bqmeta.app.session import Session
from airflow_bqmeta.bigquery.client import TimeShare
from airflow_bqmeta.bigquery.errors import BigQueryError
from airflow_bqmeta.bigquery.partitions import read_data_times
from airflow_bqmeta.bigquery.tables import get_table
from airflow_bqmeta.checks.evaluate import Doubt, Read
from airflow_bqmeta.checks.targets import Target
from airflow_bqmeta.model.history import state_row
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.snapshots import Snapshot, TableState
from airflow_bqmeta.model.time import to_seconds

log = logging.getLogger(__name__)

TABLES_SHARE = 0.4  # of the timeout; what is left unread then is `unknown`
PARTITIONS_SHARE = 0.25
TABLES_PER_QUERY = 100  # 1,000 have been seen to take minutes


class DoubtReader:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._share = TimeShare(session.policy.timeout * TABLES_SHARE)
        self._partitions_share = TimeShare(session.policy.timeout * PARTITIONS_SHARE)
        self.reads_tables = True  # or else it takes their figures as the query gave them
        self._answers: dict[TableRef, TableState | BigQueryError | None] = {}

    def read_first(self, refs: Iterable[TableRef], snapshots: Mapping[TableRef, Snapshot]) -> None:
        """Read the tables that the last run left unread, so that none of them waits twice."""
        unconfirmed = []
        for ref in refs:
            snapshot = snapshots.get(ref._replace(table="*"))
            if (state := snapshot and snapshot.state_of(ref.table)) and not state.confirmed:
                unconfirmed.append(ref._replace(table=state.table_id))
        self._fetch(unconfirmed)

    def _fetch(self, refs: Sequence[TableRef]) -> None:
        unread = [ref for ref in refs if ref not in self._answers]
        with self._share.of(self._session.bigquery) as bigquery:
            answers = bigquery.map(lambda ref: get_table(bigquery, ref), unread)
        self._answers.update(zip(unread, answers, strict=True))

    def settle(
        self, read: Read, doubts: Iterable[Doubt], snapshots: Mapping[TableRef, Snapshot]
    ) -> set[TableRef]:
        """Updates the snapshots, and gives the datasets whose snapshot has changed."""
        wanted = {t: t.live for own, t in doubts if own is read and t.live}
        if read is Read.TABLE and not self.reads_tables:
            return set()
        settle = self._read_tables if read is Read.TABLE else self._read_data_times
        return settle(list(wanted.items()), snapshots)

    def _read_data_times(
        self, wanted: Sequence[tuple[Target, TableState]], snapshots: Mapping[TableRef, Snapshot]
    ) -> set[TableRef]:
        datasets: dict[TableRef, list[TableState]] = defaultdict(list)
        for target, live in wanted:
            datasets[TableRef(*target.ref[:2])].append(live)
        for ref, states in datasets.items():
            names, snapshot = [state.table_id for state in states], snapshots[ref]
            times: dict[str, datetime] = {}
            for start in range(0, len(names), TABLES_PER_QUERY):
                some = names[start : start + TABLES_PER_QUERY]
                try:
                    with self._partitions_share.of(self._session.bigquery) as bigquery:
                        times |= read_data_times(bigquery, ref, some, snapshot.location)
                except BigQueryError as error:
                    log.debug("No times from the partitions of %s: %s", ref, error)
            for state in states:
                at = times.get(state.table_id)
                snapshot.update(state._replace(data_written=at, is_data_time_read=True))
        return set(datasets)

    def _read_tables(
        self, wanted: Sequence[tuple[Target, TableState]], snapshots: Mapping[TableRef, Snapshot]
    ) -> set[TableRef]:
        self._fetch([target.live_ref for target, _ in wanted])
        changed = set()
        for target, live in wanted:
            answer = self._answers[target.live_ref]
            snapshot = snapshots[target.ref._replace(table="*")]
            if isinstance(answer, BigQueryError):
                snapshot.update(live._replace(error=answer.explain("bigquery.tables.get")))
            elif answer is None:
                snapshot.remove(live.table_id)
            elif _tells_more(answer, target):
                snapshot.update(
                    answer._replace(
                        columns=None,  # or the schema would be read by another route than usual
                        data_written=live.data_written,
                        is_data_time_read=live.is_data_time_read,
                    )
                )
            else:
                continue
            changed.add(snapshot.ref)
        return changed


def _tells_more(answer: TableState, target: Target) -> bool:
    """Whether the answer adds anything. It seldom does, and judging a dataset again is slow."""
    assert target.live and target.history
    expires = to_seconds(answer.expires) if answer.expires else None
    known = state_row(target.live, 0), target.live.type, target.history.expires
    return (state_row(answer, 0), answer.type, expires) != known
