"""Compares what bqmeta reported with the faults that were planted."""

from collections.abc import Iterator, Sequence

from airflow_bqmeta._demo.shop import FAULTS, PlantedFault, table_with
from airflow_bqmeta.model.findings import Finding, Status

_RECOVERABLE = (PlantedFault.DOUBLED, PlantedFault.DROPPED, PlantedFault.DAMAGED_DAY)


def mistakes(problems: Sequence[Finding], digest: str, band: Finding) -> Iterator[str]:
    """One sentence for each mistake. `band` is the band rule's finding on the half-sized load."""
    reported = set()
    for finding in problems:
        fault = FAULTS.get(finding.table)
        if not fault or finding.check not in fault.checks or finding.status is not Status.FAIL:
            yield f"False alarm from {finding.check}: {finding.table} {finding.message}"
        elif finding.table in reported:
            yield f"{finding.table} was reported twice."
        else:
            reported.add(finding.table)
            yield from _omissions(finding, fault, digest)
    for table, fault in FAULTS.items():
        if table not in reported:
            yield f"Missed {fault.words}: {table}"
    if band.status is not Status.OK:
        yield f"The band rule should pass {band.table}, but said: {band.message}"


def _omissions(finding: Finding, fault: PlantedFault, digest: str) -> Iterator[str]:
    context = finding.context or {}
    is_named = ".".join(finding.ref[1:]) in digest
    if fault is PlantedFault.SCRATCH and (is_named or finding.severity == "error"):
        yield f"{finding.table} was not taken for a scratch table."
    if fault is PlantedFault.RAN_TWICE and "jobs" not in finding.to_json()["observed"]:
        yield f"The two jobs that loaded {finding.table} were not named."
    if fault is not PlantedFault.SCRATCH and not is_named:
        yield f"Slack's digest does not name {finding.table}."
    if fault is PlantedFault.STARVED and context.get("upstream") != table_with(
        PlantedFault.STALLED
    ):
        yield f"{finding.table} was not traced to its late source."
    if fault in _RECOVERABLE and "recovery" not in context:
        yield f"No recovery statement was given for {finding.table}."
