"""What a release lets programs rely on. A name may be added here, but never removed or changed."""

import click
from pydantic import BaseModel

from airflow_bqmeta.cli import bqmeta
from airflow_bqmeta.model.findings import CHECK_NAMES
from airflow_bqmeta.policy.policy import Policy, Rule
from tests.builders import utc

COMMON = "--config --project --format --now -v --verbose"
CSV = "--encoding --date-order --thousands"
TBLMONIT = "--config --timezone --now -v --verbose --debug"
COMMANDS = {
    "init": COMMON,
    "doctor": f"--send-test {COMMON}",
    "run": f"--only --tables --all {COMMON}",
    "snapshot": COMMON,
    "check": f"--only --tables --match --min-rows --partition --all {COMMON}",
    "explain": f"--history {COMMON} {CSV}",
    "log": f"--since --history {COMMON} {CSV}",
    "backtest": f"--history --only --all {COMMON} {CSV}",
    "history export": f"--partitions {COMMON}",
    "history import": f"--skip-overlap {COMMON} {CSV}",
    "incidents": f"--since --until --severity --open --tables {COMMON}",
    "mute": f"--for --from --until --only --policy --reason --by --list {COMMON}",
    "unmute": f"--policy --by {COMMON}",
    "accept": f"--policy --reason --by {COMMON}",
    "watchdog": f"--max-age {COMMON}",
    "report": f"-o --output --history {COMMON} {CSV}",
    "cost": f"--history {COMMON} {CSV}",
    "freshness": f"-d --detail --exit-code --format --all {TBLMONIT}",
    "config convert": TBLMONIT,
    "config expand": TBLMONIT,
    "config schema": "",
    "config validate": "--config",
    "demo": "--serve",
    "sandbox": "--port --host --slack-port",
}
POLICY_KEYS = """
    projects name timezone holidays holidays.country holidays.extra history history_location
    job_project source timeout trocco lineage prices prices.active prices.long_term exclude rules
    dbt working_tables summary_at maintenance
"""
RULE_KEYS = """
    tables severity sensitivity owner channel presence inputs expiry schema schema.added
    growth growth.method growth.days growth.margin growth.min_rows growth.direction
    growth.severity freshness.severity presence.severity load.severity schema.severity
    inputs.severity expiry.severity
    freshness freshness.by freshness.after freshness.days freshness.max_age freshness.shard
    freshness.require_change freshness.partition freshness.warn_after by_partition
    view view.severity working_tables runbook notify
    load load.min_rows load.max_skipped_rows load.max_duration load.trocco_id
"""


def flags(group, prefix=""):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from flags(command, f"{name} ")
        else:
            options = (p for p in command.params if isinstance(p, click.Option))
            yield prefix + name, {flag for option in options for flag in option.opts}


def keys(model, prefix=""):
    for name, field in model.model_fields.items():
        if name != "enabled" and not field.exclude:
            yield prefix + (field.alias or name)
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from keys(field.annotation, f"{field.alias or name}.")


def test_commands_and_flags():
    assert dict(flags(bqmeta)) == {name: set(text.split()) for name, text in COMMANDS.items()}


def test_policy_keys_and_checks():
    assert set(keys(Policy)) == set(POLICY_KEYS.split())
    assert set(keys(Rule)) == set(RULE_KEYS.split())
    names = {"freshness", "growth", "presence", "load", "schema", "inputs", "expiry", "view"}
    assert set(CHECK_NAMES) == names


def test_json_fields(cli, scene):
    now = utc("2026-06-10T09:00")
    cli.policy({"tables": "d.t", "freshness": {"max_age": "1h", "by": "08:00"}})
    scene.table("p.d.t", modified=utc("2026-06-01"))
    result = cli.json("check", now=now)
    [finding] = result["findings"]
    assert " ".join(result["summary"]) == "tables ok fail learning unknown skipped"
    assert " ".join(finding) == "table check status severity at message observed expected"
    assert set(finding["observed"]) == {"last_modified", "age_seconds"}
    assert set(finding["expected"]) == {"by", "since", "max_age_seconds"}
