"""No row's value and no excluded table's name reaches any output."""

import json
from dataclasses import replace

import pytest

from airflow_bqmeta._sandbox.slack import render
from airflow_bqmeta.app.checking import check
from airflow_bqmeta.app.event_log import EventLog
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.incidents.events import EventKind
from airflow_bqmeta.policy.demands import GateArguments
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.plan import Plan
from tests.app.jobs.scenes import DAY, HOUR, NOW, at, findings, load, query, store
from tests.builders import policy
from tests.report.reading import data_of, stories_of

GIB = 2**30
RULE = {"tables": "mart.sales", "load": "on"}
ERROR = "Could not parse 'Ann Lee' as INT64 for field age"


@pytest.fixture(autouse=True)
def destinations(scene, slack, monkeypatch):
    scene.set_clock(NOW)
    monkeypatch.setenv("BQMETA_SLACK_WEBHOOK_URL", slack.webhook_url)
    monkeypatch.setenv("BQMETA_WEBHOOK_URL", slack.json_url)


def page(cli, now=NOW):
    printed = cli.json("report", "-o", "r.html", now=now)
    html = (cli.folder / "r.html").read_text(encoding="utf-8")
    return json.dumps([printed, data_of(html), stories_of(html), html])


def outputs(cli, scene, slack):
    said = {}
    for command in ("run", "check --all", "snapshot", "cost", "backtest --all", "doctor"):
        for form in ("text", "json"):
            said[command, form] = cli(*command.split(), "--format", form, now=NOW).output
    said["explain"] = cli("explain", "mart.sales", now=NOW).output
    said["slack"] = "\n".join(map(render, slack.messages))
    said["webhook"] = str(slack.json_posts)
    said["events"] = str(scene.query("SELECT * FROM `p.bqmeta.events`"))
    said["page"] = page(cli)
    return said


def test_a_rows_value_is_masked_everywhere(cli, scene, slack, caplog):
    cli.policy(RULE, lineage=True)
    scene.table("p.mart.sales", 5, at("02:00", 1))
    store(scene, load("mart.sales", at("02:00"), error=ERROR.replace("Lee", "Lee" * 200)))
    said = outputs(cli, scene, slack) | {"log": caplog.text}
    assert [place for place, text in said.items() if "Ann L" in text] == []
    for place in ("slack", "webhook", "events", "page", ("check --all", "json")):
        assert "as INT64 for field age" in said[place]


def test_an_error_that_an_earlier_release_stored_is_masked(cli, scene, slack, sandbox):
    cli.policy(RULE)
    scene.table("p.mart.sales", 5, at("02:00", 1))
    store(scene, load("mart.sales", at("02:00"), error="Syntax error"))
    cli("run", now=NOW)
    log = EventLog(Session(policy(RULE), now=NOW + HOUR))
    state = log.read()
    [incident] = state.incidents
    old = replace(incident, message=incident.message.replace("Syntax error", ERROR))
    event, told = state.record(EventKind.OPENED, old), dict.fromkeys(old.told, str(NOW))
    log.append([event._replace(detail=event.detail | {"group": None, "told": told})])
    assert old.message.replace("Ann Lee", "***") in page(cli, NOW + 2 * HOUR)
    sandbox.deny("p", right="bigquery.jobs.listAll")  # so the reminder is of the stored message
    cli("run", now=NOW + 2 * DAY)
    assert "for field age" in render(slack.messages[-1])
    assert "Ann" not in render(slack.messages[-1]) + str(slack.json_posts)


@pytest.fixture
def layoffs(cli, scene):
    """Excluded tables that grow, lie idle, expire, go, feed a mart and are named in an error."""
    cli.policy(RULE, lineage=True, exclude=["hr.layoffs*", "layoffs.*"])
    for name in ("hr.staff", "hr.layoffs_gone", "layoffs.all", "mart.sales", "mart.kpi"):
        scene.table(f"p.{name}", 5, at("01:00", 9), size=0)
    scene.table("p.hr.layoffs_old", 5, NOW - 200 * DAY, size=2 * GIB, expires=NOW + DAY)
    for day in range(8, -1, -1):
        loaded = at("02:00" if day else "05:11", day)
        scene.table("p.hr.layoffs", 100 - day, loaded, size=(9 - day) * GIB)
        scene.table(f"p.hr.layoffs_{loaded:%Y%m%d}", 5, loaded, size=GIB)
        store(scene, load("hr.layoffs", loaded))
        store(scene, query("hr.layoffs_plan", at("02:30", day), "hr.layoffs"))
        store(scene, query("mart.kpi", at("03:00", day), "hr.layoffs_plan"))
        cli("snapshot", now=at("08:00", day))
    scene.drop("p.hr.layoffs_gone")
    error = "Not found: Table p:hr.layoffs_20260601 was not found in location US, nor p.layoffs.all"
    store(scene, query("mart.sales", at("04:00"), error=error))


def test_an_excluded_table_is_counted_and_never_named(layoffs, cli, scene, slack):
    said = outputs(cli, scene, slack)
    assert [place for place, text in said.items() if "layoffs" in text] == []
    assert cli.json("cost", now=NOW)["bytes"] == 20 * GIB
    found, _ = findings(cli, "load,inputs")
    assert found["mart.kpi"]["message"].count("an excluded table") == 2
    assert "Table (an excluded table) was not found" in found["mart.sales"]["message"]
    (cli.folder / "h.csv").write_text(cli("history", "export").stdout)
    assert "layoffs" not in json.dumps(cli.json("cost", "--history", "h.csv", now=NOW))


def test_a_gate_may_name_what_it_names_in_full(layoffs):
    rules = policy(lineage=True, exclude=["hr.layoffs*"])
    scope = [Pattern("mart.kpi"), Pattern("hr.layoffs")]
    result = check(Session(rules, now=NOW), Plan(rules, ["inputs"], scope, GateArguments()))
    assert [finding.observed["input"] for finding in result.problems] == ["p.hr.layoffs"]


def test_the_page_forgets_a_table_as_soon_as_it_is_excluded(cli, scene):
    rule = {"tables": "hr.*", "freshness": {"max_age": "1h"}}
    cli.policy(rule)
    scene.tables({"name": f"p.hr.{name}", "modified": NOW - DAY} for name in ("layoffs", "staff"))
    cli("run", now=NOW)
    cli("mute", "hr.layoffs", "--for", "2d", "--reason", "known", now=NOW)
    assert "layoffs" in page(cli)
    cli.policy(rule, exclude=["hr.layoffs"])
    assert "layoffs" not in page(cli) and "hr.staff" in page(cli)
