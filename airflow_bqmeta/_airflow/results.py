"""How a task ends: the exception that it raises, and what that carries for a callback."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from airflow.providers.common.compat.sdk import AirflowException, AirflowFailException

from airflow_bqmeta.model.errors import InputError, ServiceError
from airflow_bqmeta.model.findings import Finding, Status
from airflow_bqmeta.model.results import outcome
from airflow_bqmeta.model.wording import count

E = TypeVar("E", bound=BaseException)

FINDINGS_KEY, EVIDENCE_KEY, PAGE_KEY = "findings", "evidence", "bqmeta_page"  # of XComs
MOST_IN_AN_ERROR = 5


class Failure(NamedTuple):
    """Attached to a task's exception, for the failure callback."""

    findings: Sequence[Finding] = ()  # the worst first
    told: bool = False  # whether a digest has already reported them


def failure_of(error: object) -> Failure:
    failure = getattr(error, "bqmeta_failure", None)
    return failure if isinstance(failure, Failure) else Failure()


def carrying(error: E, failure: Failure) -> E:
    vars(error)["bqmeta_failure"] = failure
    return error


@contextmanager
def as_task_errors(place: str) -> Iterator[None]:
    """Bad input is not retried; a fault of a service is."""
    try:
        yield
    except InputError as error:
        raise AirflowFailException(f"{place}: {error}") from None
    except ServiceError as error:
        raise AirflowException(str(error)) from None


def raise_for(problems: Sequence[Finding], *, told: bool = False) -> None:
    """A failed check is final. What could not be checked is worth another try."""
    status = outcome(problems)
    if status is not Status.OK:
        kind = AirflowFailException if status is Status.FAIL else AirflowException
        errors = [finding for finding in problems if finding.severity == "error"]
        text = f"{count(len(errors), 'problem')}: {in_a_line(errors)}"
        raise carrying(kind(text), Failure(problems, told))


def in_a_line(findings: Sequence[Finding]) -> str:
    parts = [f"{f.table}: {f.message}" for f in findings[:MOST_IN_AN_ERROR]]
    rest = len(findings) - len(parts)
    return " | ".join([*parts, *([f"and {rest:,} more"] if rest else [])])


def from_xcom(stored: Mapping[str, Any]) -> tuple[list[Finding], int]:
    """The findings that are not muted, and how many there were before the cap."""
    findings = [Finding.from_json(item) for item in stored["findings"] if "muted" not in item]
    muted = len(stored["findings"]) - len(findings)
    return findings, stored["summary"]["fail"] + stored["summary"]["unknown"] - muted
