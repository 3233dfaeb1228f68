"""The commands that an alert offers. Each hits exactly one table, in the alert's own policy."""

import shlex
from collections.abc import Iterator

from airflow_bqmeta.checks.registry import traits_of
from airflow_bqmeta.destinations.message import code
from airflow_bqmeta.incidents.incident import WATCHDOG
from airflow_bqmeta.model.findings import (
    GROWTH,
    HISTORY,
    PARTITIONS,
    POLICY,
    Cause,
    Finding,
    Status,
)
from airflow_bqmeta.policy.policy import Policy

_ON_OURSELVES = (HISTORY, PARTITIONS, POLICY, WATCHDOG)
_DAMAGE = (Cause.TRUNCATED, Cause.DOUBLED, Cause.EMPTY)


def command_lines(finding: Finding, policy: Policy) -> Iterator[str]:
    if finding.check in _ON_OURSELVES or finding.ref.dataset == "*":
        return
    in_policy = f"--policy {shlex.quote(policy.name)}"
    # As a pattern, `events_*` would also take in `events_payments`.
    pattern = shlex.quote(finding.table.replace("*", "[*]"))
    span = "7d" if finding.cause is Cause.GONE else "2d"
    if mute := code(f"bqmeta mute {pattern} --for {span} --reason 'why' {in_policy}"):
        yield f"Known already? {mute}"
    accept = code(f"bqmeta accept {shlex.quote(finding.table)} {in_policy}")
    if accept and _may_be_fine(finding, policy):
        question = "The new normal?" if finding.check == GROWTH else "On purpose?"
        yield f"{question} {accept}"


def _may_be_fine(finding: Finding, policy: Policy) -> bool:
    """Lost or doubled rows need a repair, so we do not suggest accepting them."""
    is_band = finding.check == GROWTH and policy.settings(finding.ref).growth.uses_band
    return (
        finding.status is Status.FAIL
        and finding.cause not in _DAMAGE
        and traits_of(finding.check).can_accept(finding)
        and not is_band
    )
