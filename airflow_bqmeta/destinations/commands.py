"""The lines of an alert that offer a command."""

from collections.abc import Iterator

from airflow_bqmeta.destinations.message import code
from airflow_bqmeta.incidents.commands import accept_command, can_accept, can_mute, mute_command
from airflow_bqmeta.model.findings import GROWTH, Cause, Finding
from airflow_bqmeta.policy.policy import Policy

_NEED_REPAIR = (Cause.TRUNCATED, Cause.DOUBLED, Cause.EMPTY)  # so we do not suggest accepting them


def command_lines(finding: Finding, policy: Policy) -> Iterator[str]:
    if can_mute(finding) and (mute := code(mute_command(finding, policy))):
        yield f"Already known? {mute}"
    may_be_fine = can_accept(finding) and finding.cause not in _NEED_REPAIR
    if may_be_fine and (accept := code(accept_command(finding, policy))):
        question = "The new normal?" if finding.check == GROWTH else "On purpose?"
        yield f"{question} {accept}"
