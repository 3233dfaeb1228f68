"""The commands that act on a failure. Each is for the failure's own policy."""

import shlex

from airflow_bqmeta.incidents.incident import WATCHDOG
from airflow_bqmeta.model.findings import (
    FRESHNESS,
    HISTORY,
    PARTITIONS,
    POLICY,
    Cause,
    Finding,
    Status,
)
from airflow_bqmeta.policy.patterns import exactly
from airflow_bqmeta.policy.policy import Policy

_ON_OURSELVES = (HISTORY, PARTITIONS, POLICY, WATCHDOG)


def can_mute(finding: Finding) -> bool:
    return finding.check not in _ON_OURSELVES and finding.ref.dataset != "*"


def can_accept(finding: Finding) -> bool:
    return finding.can_accept and finding.status is Status.FAIL and can_mute(finding)


def mute_command(finding: Finding, policy: Policy) -> str:
    span = "7d" if finding.cause is Cause.GONE else "2d"
    return _command("mute", exactly(finding.table), policy, f"--for {span} --reason 'why' ")


def mute_stop_command(finding: Finding, policy: Policy) -> str:
    """For a loader that has stopped. Any other fault of its tables is still told."""
    dataset = f"{finding.ref.project}.{finding.ref.dataset}.*"
    return _command("mute", dataset, policy, f"--for 2d --only {FRESHNESS} --reason 'why' ")


def unmute_command(pattern: str, policy: Policy) -> str:
    return _command("unmute", pattern, policy)


def accept_command(finding: Finding, policy: Policy) -> str:
    return _command("accept", finding.table, policy)


def _command(verb: str, name: str, policy: Policy, options: str = "") -> str:
    return f"bqmeta {verb} {shlex.quote(name)} {options}--policy {shlex.quote(policy.name)}"
