"""Finds the TROCCO transfers behind the tables that have a load rule, and reads their jobs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace

from airflow_bqmeta.app.session import Session
from airflow_bqmeta.model.job_log import JobLog
from airflow_bqmeta.model.jobs import LOAD_WINDOW, Job, monitored
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.shards import family_name
from airflow_bqmeta.model.wording import count
from airflow_bqmeta.policy.scope import Scope
from airflow_bqmeta.trocco.api import TransferTable, Trocco, TroccoError

THREADS = 4
MOST_LOGS = 20  # how many logs of failed jobs one run reads


def read_transfers(
    session: Session, scope: Scope, wanted: Mapping[TableRef, object], log: JobLog
) -> str | None:
    """Fills `log`, or raises TroccoError. Gives a warning of transfers with unknown tables."""
    with connected(session) as trocco:
        reader = _Transfers(trocco, session, scope, wanted, log)
        reader.read_jobs()
    if not reader.undescribed:
        return None
    ids = ", ".join(map(str, sorted(reader.undescribed)[:10]))
    return (
        f"TROCCO does not tell the destination of {count(len(reader.undescribed), 'transfer')} "
        f"({ids}), so their skipped rows are not seen; give their tables `load: {{trocco_id: N}}`"
    )


@contextmanager
def connected(session: Session) -> Iterator[Trocco]:
    """A reply of the wrong shape raises TroccoError too."""
    if not session.trocco_token:
        raise TroccoError(
            "no API key was given; set BQMETA_TROCCO_TOKEN, or in Airflow `trocco_conn_id`"
        )
    try:
        with closing(Trocco(session.trocco_token, session.bigquery.deadline)) as trocco:
            yield trocco
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise TroccoError(f"its reply was not as documented ({type(error).__name__})") from None


class _Transfers:
    def __init__(
        self,
        trocco: Trocco,
        session: Session,
        scope: Scope,
        wanted: Mapping[TableRef, object],
        log: JobLog,
    ) -> None:
        self._trocco, self._session, self._scope = trocco, session, scope
        self._wanted, self._log = wanted, log
        self._names: dict[int, str] = {}
        self._tables: dict[int, list[TableRef]] = defaultdict(list)
        self.undescribed: list[int] = []

    def read_jobs(self) -> None:
        stated = {ref: self._scope.policy.settings(ref).load.trocco_id for ref in self._wanted}
        for ref, transfer in stated.items():
            if transfer:
                self._tables[transfer].append(ref)
        if not all(stated.values()):
            self._discover()
        answers = self._session.bigquery.map(self._jobs, self._tables, THREADS)
        logs_left = MOST_LOGS
        for (transfer, refs), answer in zip(self._tables.items(), answers, strict=True):
            if isinstance(answer, TroccoError):
                why = f"the jobs of TROCCO transfer {transfer} could not be read: {answer}"
                self._log.unseen |= dict.fromkeys(refs, why)
                continue
            if answer and answer[0].error and logs_left:
                logs_left -= 1
                cause = self._trocco.cause(answer[0])
                answer[0] = replace(answer[0], error=cause or answer[0].error)
            for ref in refs:
                if answer:
                    self._log.loads.setdefault(ref, []).extend(answer)
                elif stated.get(ref):
                    why = f"TROCCO transfer {transfer} ran no job in {LOAD_WINDOW.days} days"
                    self._log.unseen[ref] = why

    def _discover(self) -> None:
        policy = self._scope.policy
        self._names = self._trocco.transfers()
        settled = {rule.load.trocco_id for rule in policy.rules}
        unsettled = [transfer for transfer in self._names if transfer not in settled]
        # The first is read alone, so that its connection is asked for once, not by each thread.
        places = [self._destination(transfer) for transfer in unsettled[:1]]
        places += self._session.bigquery.map(self._destination, unsettled[1:], THREADS)
        for transfer, place in zip(unsettled, places, strict=True):
            if place is None:
                self.undescribed.append(transfer)
                continue
            refs = [r for r in self._candidates(place) if not policy.settings(r).load.trocco_id]
            if len(refs) > 1:
                why = (
                    f"TROCCO transfer {transfer} writes a table of this name, but its project "
                    f"is hidden; say `load: {{trocco_id: {transfer}}}` for the right one"
                )
                self._log.unseen |= dict.fromkeys(refs, why)
            elif refs:
                self._tables[transfer] += refs

    def _candidates(self, place: TransferTable) -> list[TableRef]:
        policy = self._scope.policy
        projects = [p for p in policy.projects if place.project in (None, p)]
        refs = [monitored(TableRef(project, place.dataset, place.table)) for project in projects]
        families = (ref._replace(table=family_name(ref.table)) for ref in refs)
        if there := [ref for ref in dict.fromkeys((*refs, *families)) if ref in self._wanted]:
            return there
        # A transfer that has never succeeded has no table yet.
        return [
            ref
            for ref in refs
            if place.project and self._scope.covers(ref) and policy.settings(ref).load.enabled
        ]

    def _destination(self, transfer: int) -> TransferTable | None:
        try:
            return self._trocco.destination(transfer, self._session.now)
        except TroccoError as error:
            if error.is_about_one_item:
                return None
            raise

    def _jobs(self, transfer: int) -> list[Job] | TroccoError:
        now = self._session.now
        try:
            return self._trocco.jobs(
                transfer, self._names.get(transfer, ""), now - LOAD_WINDOW, now
            )
        except TroccoError as error:
            if error.is_about_one_item:
                return error
            raise
