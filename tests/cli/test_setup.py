import json
import re
from datetime import timedelta

import pytest
import yaml
from jsonschema import Draft7Validator

from airflow_bqmeta.app.policies import load_policy
from airflow_bqmeta.model.names import TableRef
from tests.builders import utc

NOW = utc("2026-06-10T09:00")
TOKYO = "asia-northeast1"


@pytest.fixture
def shop(scene, monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    for name in ("raw.orders", "tmp_load.x", "templates.mail"):
        scene.table(f"p.{name}", rows=5, modified=NOW, location=TOKYO, schema={"id": "INT64"})
    for day in range(1, 9):
        at = utc(f"2026-06-0{day + 1}T06:30+09:00")
        scene.table(f"p.ga.events_2026060{day}", rows=5, modified=at, created=at, location=TOKYO)


def test_init_writes_a_policy_whose_examples_work(shop, cli):
    assert cli("init", "--project", "p", "--config", "new.yaml").exit_code == 0
    path = cli.folder / "new.yaml"
    policy = load_policy(path)
    assert (policy.calendar.zone.key, policy.holidays.country) == ("Asia/Tokyo", "JP")
    assert [pattern.text for pattern in policy.exclude] == ["tmp_load.*"]
    assert not policy.rules

    path.write_text(re.sub(r"(?m)^  # ", "  ", path.read_text()))
    freshness = load_policy(path).rules[0].written["freshness"]
    assert (freshness["by"], freshness["shard"]) == ("09:00", "yesterday")
    assert load_policy(path).settings(TableRef("p", "ga", "events_*")).freshness.shard == 1


def test_init_points_editors_to_a_schema_that_takes_its_policy_and_finds_mistakes(shop, cli):
    cli("init", "--project", "p", "--config", "new.yaml")
    text = (cli.folder / "new.yaml").read_text()
    name = re.match(r"# yaml-language-server: \$schema=(.+)", text)[1]
    assert (cli.folder / name).read_text("utf-8") == cli("config", "schema").stdout
    schema = Draft7Validator(json.loads(cli("config", "schema").stdout))
    schema.validate(policy := yaml.safe_load(re.sub(r"(?m)^  # ", "  ", text)))
    for wrong in (
        {"freshnes": "off"},
        {"freshness": {"max_age": "6 hours"}},
        {"growth": {"days": 0}},
        {"severity": "fatal"},
        {"tables": None},
    ):
        assert not schema.is_valid(policy | {"rules": [{"tables": "d.*", **wrong}]}), wrong


def test_init_never_overwrites_and_writes_nothing_when_blind(shop, cli, sandbox):
    before = (cli.folder / "bqmeta.yaml").read_text()
    assert cli("init", "--project", "p").exit_code == 2
    assert (cli.folder / "bqmeta.yaml").read_text() == before
    sandbox.inject("denied", times=None)
    assert cli("init", "--project", "p", "--config", "new.yaml").exit_code == 3
    assert not (cli.folder / "new.yaml").exists()


def test_doctor_on_a_sound_set_up(shop, cli, scene, slack, monkeypatch):
    monkeypatch.setenv("BQMETA_SLACK_WEBHOOK_URL", slack.webhook_url)
    first = cli("doctor")
    assert (first.exit_code, slack.messages) == (0, [])
    assert f"will be made by the first snapshot, in {TOKYO}" in first.stdout
    assert "\nnote" not in first.stdout
    cli("snapshot", now=NOW)
    second = cli("doctor", "--send-test", now=NOW + timedelta(hours=1))
    assert "last snapshot Wed 10 Jun 09:00" in second.stdout
    assert (second.exit_code, len(slack.messages)) == (0, 1)
    slack.inject(404)
    assert cli("doctor", "--send-test").exit_code == 3


@pytest.mark.parametrize(
    ("dataset", "right", "role", "code"),
    [
        (None, "bigquery.jobs.create", "jobUser", 3),
        (None, "bigquery.datasets.get", "metadataViewer", 3),
        (None, "bigquery.tables.get", "metadataViewer", 3),
        ("bqmeta", "bigquery.tables.updateData", "dataEditor", 3),
        ("ga", "bigquery.tables.getData", "dataViewer", 0),
        (None, "bigquery.jobs.listAll", "resourceViewer", 0),
    ],
)
def test_doctor_names_each_missing_right_and_its_role(
    shop, cli, sandbox, dataset, right, role, code
):
    cli("snapshot", now=NOW)
    sandbox.deny("p", dataset, right)
    result = cli("doctor", now=NOW)
    assert result.exit_code == code
    assert re.search(rf"{right} is missing.*roles/bigquery\.{role}", result.stdout)


def test_doctor_tries_the_right_to_make_the_history(shop, cli, sandbox):
    sandbox.deny("p", right="bigquery.datasets.create")
    assert "grant roles/bigquery.user" in cli("doctor").stdout


@pytest.mark.parametrize("settings", [{}, {"severity": "warn"}, {"presence": "off"}])
@pytest.mark.parametrize("pattern", ["Raw.*", "raw.order", "*.order", "rwa.orders"])
def test_doctor_fails_on_a_rule_that_matches_no_table(shop, cli, pattern, settings):
    cli.policy({"tables": "ga.events_*"}, {"tables": ["raw.orders", pattern], **settings})
    result = cli("doctor")
    place = rf"'{re.escape(pattern)}' in rule 2 \(bqmeta.yaml, line \d+\) matches no table"
    assert result.exit_code == 3 and re.search(place, result.stdout)
    assert result.stdout.endswith("1 problem to fix.\n")


def test_doctor_does_not_blame_a_rule_for_a_dataset_that_is_denied(shop, cli, sandbox):
    cli.policy({"tables": ["raw.orders", "raw.*"]})
    sandbox.deny("p", "raw")
    result = cli("doctor")
    assert result.exit_code == 3 and "matches no table" not in result.stdout


def test_doctor_fails_on_a_rule_whose_table_was_dropped(shop, cli, scene):
    cli.policy({"tables": "raw.orders", "channel": "#x"})
    cli("snapshot", now=NOW)
    scene.drop("p.raw.orders")
    found = cli.json("doctor", now=NOW + timedelta(hours=1))
    problems = {f["check"]: f["table"] for f in found["findings"] if f["status"] != "ok"}
    assert (found["exit"], problems["policy"]) == (3, "p.raw.orders") and "routing" in problems


def test_doctor_says_where_our_queries_run_on_a_reservation(shop, cli, scene, sandbox):
    scene.table("p.eu.orders", rows=5, modified=NOW, location="EU")
    sandbox.set_project("p", reserved_in=["EU"])
    result = cli("doctor")
    assert result.exit_code == 0
    assert re.search(r"note +bill .*reservation admin:EU.shared\. .*`job_project`", result.stdout)
    cli.policy(job_project="q")
    assert f"our queries in EU, {TOKYO} are billed on demand" in cli("doctor").stdout
