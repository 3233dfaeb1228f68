"""What one run can say of incidents: what it found, and what a missing finding means."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from airflow_bqmeta.incidents.incident import Incident, Key
from airflow_bqmeta.model.findings import FRESHNESS, GROWTH, Cause, Finding
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.results import RunResult


class Evidence:
    def __init__(self, result: RunResult, asked: Callable[[str], bool]) -> None:
        """`asked` tells whether the run applied a check to every table."""
        self.result, self.asked = result, asked
        self.is_blind = result.blind_spots()
        self.findings: dict[Key, Finding] = {}
        for finding in sorted(result.findings, key=lambda finding: finding.rank):
            key = finding.ref, finding.check
            first = self.findings.setdefault(key, finding)
            if first is not finding and finding.is_problem:  # such as two rules that match nothing
                self.findings[key] = replace(first, message=f"{first.message}; {finding.message}")
        self._gone = {f.ref for f in result.findings if f.cause is Cause.GONE and f.is_problem}
        self._sound = {_dataset_key(f) for f in result.findings if f.passes}

    def is_deleted(self, ref: TableRef) -> bool:
        """Whether it or its dataset is no longer there, even if nothing is missed."""
        result = self.result
        return ref in result.gone_tables or ref._replace(table="*") in result.gone_datasets

    def is_gone(self, ref: TableRef) -> bool:
        return ref in self._gone or ref._replace(table="*") in self._gone

    def dataset_passes(self, key: Key) -> bool:
        """Whether `key` names a dataset, and a table in it has passed that check."""
        return key in self._sound


def keeping(
    incidents: Iterable[Incident], also: Callable[[Finding], bool]
) -> Callable[[Finding], bool]:
    """A run result's `keep`, for the findings that could end or route these incidents."""
    keys = {incident.key for incident in incidents}
    if not keys:
        return also
    of_datasets = {(ref[:2], check) for ref, check in keys if ref.table == "*"}
    return lambda f: (f.ref, f.check) in keys or (f.ref[:2], f.check) in of_datasets or also(f)


def _dataset_key(finding: Finding) -> Key:
    return TableRef(finding.ref.project, finding.ref.dataset), finding.check


def other_lateness_keys(finding: Finding) -> list[Key]:
    """A late table is one fault, whichever check reports it."""
    other = {FRESHNESS: GROWTH, GROWTH: FRESHNESS}.get(finding.check)
    return [(finding.ref, other)] if other else []
