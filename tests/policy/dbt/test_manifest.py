"""Manifests that dbt itself wrote for `project/`, from the policy's key to the alert."""

import json
import shutil
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_bqmeta.app.policies import load_policy
from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.policy.dbt.parse import MAX_BYTES, parse_manifest
from airflow_bqmeta.policy.document import deserialise, serialise
from tests.builders import LONG_AGO, utc

MANIFESTS = sorted(Path(__file__).parent.glob("manifest_*.json"))
NOW = utc("2026-06-10 09:00")
HOUR = timedelta(hours=1)
SOURCES = ("orders", "Customers_v1", "payments", "refunds", "clicks", "returns", "events_20260610")
DBT = "target/manifest.json"


@pytest.fixture(params=MANIFESTS, ids=lambda path: path.stem)
def manifest(request, cli, scene, slack, monkeypatch):
    monkeypatch.setenv("BQMETA_SLACK_WEBHOOK_URL", slack.webhook_url)
    (cli.folder / "target").mkdir()
    for name in SOURCES:
        scene.table(f"p.raw.{name}", 10, NOW - HOUR)
    for name in ("countries", "events_summary"):
        scene.table(f"p.raw.{name}", 10, LONG_AGO)
    cli.policy(dbt=DBT)
    return Path(shutil.copy(request.param, cli.folder / DBT))


def problems(cli, *arguments):
    found = cli.json("check", *arguments, now=NOW)["findings"]
    return {f["table"].removeprefix("p."): (f["status"], f["severity"]) for f in found}


def test_a_sources_thresholds_are_its_limits(manifest, cli, scene):
    assert problems(cli) == {}
    for name, hours in zip(SOURCES, (7, 30, 13, 5, 900, 1, 13), strict=True):
        scene.table(f"p.raw.{name}", 10, NOW - hours * HOUR)
    assert problems(cli) == {
        "raw.orders": ("fail", "warn"),
        "raw.Customers_v1": ("fail", "warn"),
        "raw.payments": ("fail", "error"),
        "raw.clicks": ("fail", "warn"),
        "raw.events_*": ("fail", "error"),
    }


@pytest.mark.parametrize(
    ("wildcard", "older", "newest", "named"),
    [
        ("events_20*", "events_20260530", "events_20260531", "events_*"),
        ("sales_*", "sales_202604", "sales_202605", "sales_YYYYMM"),
        ("costs_*", "costs_acme", "costs_initech", "costs_initech"),
    ],
)
def test_a_wildcard_is_as_new_as_the_newest_table_under_it(
    manifest, cli, scene, wildcard, older, newest, named
):
    whole = json.loads(manifest.read_text())
    (key,) = (key for key, own in whole["sources"].items() if own["identifier"] == "events_*")
    whole["sources"][key] |= {"identifier": wildcard, "schema": "wide"}
    model = next(own for own in whole["nodes"].values() if own["name"] == "revenue")
    model["depends_on"]["nodes"].append(key)
    manifest.write_text(json.dumps(whole))
    scene.table(f"p.wide.{older}", 10, NOW - 300 * HOUR)
    scene.table(f"p.wide.{newest}", 10, NOW - 240 * HOUR)
    (late,) = cli.json("check", now=NOW)["findings"]
    assert (late["table"], late["severity"]) == (f"p.wide.{named}", "error")
    assert late["context"]["table_count"] == 1
    scene.table(f"p.wide.{newest}", 10, NOW - HOUR)
    assert problems(cli) == {}


def test_a_period_in_seconds_is_read(manifest):
    text = manifest.read_text().replace('"period": "hour"', '"period": "second"')
    rules = parse_manifest(text.encode(), "m").rules
    assert {"max_age": "1m"} in [rule.get("freshness") for rule in rules]


def test_validate_needs_no_credentials_and_names_each_fault(manifest, cli, sandbox, monkeypatch):
    monkeypatch.delenv("BIGQUERY_EMULATOR_HOST")
    valid = cli("config", "validate")
    assert valid.exit_code == 0 and "gives limits for" in valid.stdout
    Path("typo.yaml").write_text("projects: [p]\nrules:\n- tables: d.t\n  freshnes: off\n")
    manifest.write_text("{")
    refused = cli("config", "validate", "typo.yaml", "--config", "bqmeta.yaml")
    assert refused.exit_code == 2
    assert "typo.yaml, line 4" in refused.stderr and "not valid JSON" in refused.stderr
    assert cli("--config", "typo.yaml", "config", "validate").exit_code == 2


def test_the_policys_own_rules_win(manifest, cli, scene):
    for name in ("orders", "payments", "refunds"):
        scene.table(f"p.raw.{name}", 10, NOW - 13 * HOUR)
    own = {"tables": "raw.or*", "freshness": {"warn_after": None, "max_age": "1d"}}
    cli.policy(own, dbt=[DBT], exclude="raw.refunds")
    assert problems(cli) == {"raw.payments": ("fail", "error")}
    explained = cli("explain", "raw.payments", now=NOW).stdout
    assert "freshness.max_age: 12h" in explained and f"dbt ({DBT})" in explained


def test_owners_aliases_and_what_is_off(manifest):
    rules = deserialise(json.loads(json.dumps(serialise(load_policy("bqmeta.yaml")))))

    def settings(name):
        return rules.settings(TableRef.parse(name, "p"))

    assert settings("raw.orders").owner == "U012AB3CD"
    assert settings("raw.returns").owner == "Support team"
    assert settings("analytics_marts.fct_orders").owner == "S012AB3CD"
    assert settings("analytics.revenue").owner == "Finance team"
    assert not settings("raw.countries").freshness.enabled
    for name in ("raw.legacy", "raw.customers", "other-project.partner.prices"):
        assert settings(name).freshness.enabled and not settings(name).freshness.has_limit


def test_an_alert_has_its_cause_its_exposures_and_its_owner(manifest, cli, scene, sandbox, slack):
    sandbox.deny("p", right="bigquery.jobs.listAll")
    cli.policy({"tables": "analytics.revenue", "freshness": {"max_age": "12h"}}, dbt=DBT)
    for name in ("raw.orders", "analytics.revenue"):
        scene.table(f"p.{name}", 10, NOW - 13 * HOUR)
    cli("run", now=NOW)
    text = slack.render(slack.messages[0])
    assert "↳ Explains 1 table downstream: analytics.revenue Owner: Finance team" in text
    assert "↳ Reaches 2 dbt exposures (Weekly revenue, orders_export) and " in text
    assert "<https://example.com/dashboards/weekly-revenue|" in str(slack.messages[0].blocks)


def test_a_source_with_a_limit_must_be_there(manifest, cli, scene):
    scene.drop("p.raw.orders")
    assert problems(cli) == {"raw.orders": ("fail", "error")}


def test_doctor_says_once_what_cannot_be_read(manifest, cli, scene):
    scene.table("p.raw.returns", type="EXTERNAL", modified=LONG_AGO)
    assert problems(cli) == {}
    result = cli("doctor", now=NOW)
    [line] = [line for line in result.stdout.splitlines() if "loaded_at_field" in line]
    assert line.endswith("last write: p.raw.payments, p.raw.refunds")
    assert "are not checked: p.raw.returns" in result.stdout
    assert "may not come from your production target" in result.stdout
    assert result.exit_code == 0


def test_the_path_is_relative_to_the_policy(manifest, cli):
    (cli.folder / "config").mkdir()
    assert "Found the dbt" in cli("init", "--project", "p", "--config", "config/a.yaml").stdout
    path = cli.folder / "config" / "a.yaml"
    assert not load_policy(path).manifests
    path.write_text(path.read_text().replace("# dbt:", "dbt:"))
    assert load_policy(path).manifests[0].limited


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (Path.unlink, "No such file or directory. Run `dbt parse`"),
        (lambda path: path.write_text(path.read_text()[:5000]), "not valid JSON"),
        (lambda path: path.write_text("[" * 10**6), "not valid JSON"),
        (lambda path: path.write_text('{"metadata": {}}'), "not a dbt manifest"),
        (lambda path: replace(path, '"bigquery"', '"snowflake"'), "is for 'snowflake', not for"),
        (lambda path: replace(path, '"hour"', '"hours"'), "freshness > warn_after > period"),
        (lambda path: path.open("r+b").truncate(MAX_BYTES + 1), "200 MB at most"),
    ],
)
def test_a_bad_manifest_exits_2_with_its_path(manifest, cli, spoil, words):
    spoil(manifest)
    result = cli("check")
    assert result.exit_code == 2
    assert DBT in result.stderr and words in result.stderr


def replace(path, old, new):
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_reads_as_windows_saves_it(encoding):
    text = MANIFESTS[0].read_text()
    saved = text.replace("\n", "\r\n").encode(encoding)
    assert parse_manifest(saved, "m") == parse_manifest(text.encode(), "m")


ANYTHING = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["owner", "nodes", "name", "count"]), inner, max_size=2)
    ),
)


@given(st.sampled_from(["meta", "freshness", "depends_on", "identifier", "schema"]), ANYTHING)
def test_any_value_in_a_source_is_read_or_refused_with_its_place(tmp_path, key, value):
    whole = json.loads(MANIFESTS[0].read_text())
    whole["sources"]["source.store.shop.orders"][key] = value
    (path := tmp_path / "manifest.json").write_text(json.dumps(whole))
    try:
        assert load_policy({"projects": "p", "dbt": str(path)}).dbt_rules
    except InputError as error:
        assert f"source.store.shop.orders > {key}" in str(error)
