"""What a policy demands of one check on one table. A pass shows a repair only under that demand."""

import json
from typing import NamedTuple

from airflow_bqmeta.incidents.addresses import fingerprint
from airflow_bqmeta.incidents.incident import WATCHDOG
from airflow_bqmeta.model.findings import ACCESS, HISTORY, POLICY
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.policy.policy import Policy

_OF_EVERY_CHECK = ("timezone", "holidays", "lineage", "trocco", "working_tables")
_OF_EVERY_TABLE = ("sensitivity", "by_partition", "working_tables")


class Rule(NamedTuple):
    id: str
    keys: tuple[str, ...] = ()  # those that the policy sets for it


def rule_of(policy: Policy, ref: TableRef, check: str) -> Rule:
    if check == POLICY:
        return Rule(fingerprint(_spelled(policy.document)), ("rules",) * bool(policy.rules))
    if check in (WATCHDOG, HISTORY):
        return Rule(fingerprint(sorted(policy.projects)))
    if check == ACCESS:
        return Rule(fingerprint(policy.excludes(ref)))
    limits = [
        (key, _spelled(value))
        for key, (value, _) in sorted(policy.origins(ref).items())
        if key.partition(".")[0] in (check, *_OF_EVERY_TABLE) and key != f"{check}.severity"
    ]
    shared = [_spelled(policy.document.get(key)) for key in _OF_EVERY_CHECK]
    keys = {key.partition(".")[0] for key, _ in limits}
    keys.update(key for key in _OF_EVERY_CHECK if key in policy.document)
    return Rule(fingerprint(policy.excludes(ref), limits, shared), tuple(sorted(keys)))


def _spelled(value: object) -> str:
    """Alike for a dict and for a YAML file, whose values are all read as text."""
    return json.dumps(value, sort_keys=True, default=str).replace('"', "")
