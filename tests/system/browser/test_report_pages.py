"""The one-file report in Chromium, with the network off."""

import json
from datetime import timedelta

import pytest

from airflow_bqmeta.app.health import health
from airflow_bqmeta.app.recorded import CsvFile
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.files.csv_history import CsvOptions
from airflow_bqmeta.policy.document import read_policy
from airflow_bqmeta.report.health import Health
from airflow_bqmeta.report.run import run_page
from tests.policy.dbt.test_manifest import MANIFESTS
from tests.report.warehouse import FAULTS, LAST, ODD_NAME, POLICY, TABLES, write_history
from tests.system.promises.test_stored_formats import STORED

pytestmark = pytest.mark.browser
expect = pytest.importorskip("playwright.sync_api").expect
RULES = read_policy({"projects": ["p"], **POLICY})


@pytest.fixture
def shop(tmp_path):
    def review(age=timedelta(), days=30, **story):
        file = write_history(tmp_path / "history.csv", days=days, **story)
        return health(Session(RULES, now=LAST + age), CsvFile(file, CsvOptions()))

    return review


@pytest.fixture
def visit(page, tmp_path):
    """Any script error, dialog, blocked resource or request to a server fails the test."""
    mishaps = []
    for event in ("pageerror", "dialog", "console"):
        page.on(event, lambda mishap: mishaps.append(mishap))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or mishaps.append(r.url))
    page.context.set_offline(True)

    def open_report(overview):
        (tmp_path / "report.html").write_text(overview.to_html(), encoding="utf-8")
        page.goto((tmp_path / "report.html").as_uri())
        page.locator(".bar").wait_for()

    yield open_report
    assert not mishaps


@pytest.mark.parametrize("days", [1, 2, 30])
def test_every_page_is_drawn(page, visit, shop, days):
    overview = shop(days=days, faults=FAULTS if days > 1 else None)
    visit(overview)
    for dataset, table, *_ in overview.to_json()["tables"]:
        page.evaluate("name => location.hash = tableHref(name)", f"{dataset}.{table}")
        expect(page.locator(".heading h1")).to_have_text(f"{dataset}.{table}")
        expect(page.locator(".plot > svg").first).to_be_visible()
        assert "NaN" not in page.inner_html("main")
    page.get_by_role("link", name="Storage").click()
    expect(page.locator("main")).to_contain_text("An estimate of logical storage")
    assert "NaN" not in page.inner_html("main")


def test_a_filter_outlasts_a_look_at_a_table_and_its_chart_has_a_tooltip(page, visit, shop):
    visit(shop(faults=FAULTS))
    page.get_by_label("Dataset").select_option("p.raw_app")
    page.get_by_role("button", name="Size").click()
    expect(page.locator(".list .name").first).to_have_text("raw_app.page_views")
    page.locator(".list").get_by_role("link", name="raw_app.orders").click()
    chart = page.get_by_role("img", name="Rows added")
    chart.hover(position={"x": chart.bounding_box()["width"] - 12, "y": 200})
    expect(page.locator(".tip:visible")).to_contain_text("Tue 9 Jun · failed")
    page.get_by_role("link", name="Back").click()
    expect(page.locator(".list tbody tr")).to_have_count(5)


def test_an_old_snapshot_is_never_green(page, visit, shop):
    visit(shop(age=timedelta(days=3)))
    expect(page.locator("h1")).to_have_text("The last snapshot is 3 days old")
    assert page.locator(".ok").count() == 0
    page.get_by_role("link", name="raw_app.orders").click()
    expect(page.locator(".heading")).to_contain_text("Was healthy")
    assert page.locator(".ok").count() == 0


def test_an_empty_history_says_what_to_do(page, visit):
    visit(Health(RULES, LAST))
    expect(page.locator(".banner")).to_contain_text("bqmeta snapshot")


def test_findings_fold_under_their_source_and_users_text_stays_text(page, visit, shop):
    late = [f"mart.{ODD_NAME}", "mart.daily_sales", "raw_app.payments"]
    tables = {**TABLES, late[0]: ("appended", 500, 100, 3), late[1]: ("appended", 500, 100, 3)}
    overview = shop(tables=tables, faults=dict.fromkeys(late, "late"))
    odd, mart, source = overview.problems
    odd["context"], mart["context"] = {"upstream": mart["table"]}, {"upstream": source["table"]}
    source["context"] = {
        "job": {"id": "job_1", "url": "javascript:alert(1)", "user": ODD_NAME, "dag": "load"},
        "recovery": {"statement": "SELECT '</script>'", "until": "2026-06-15T10:00:00+09:00"},
    }
    visit(overview)
    expect(page.locator("h1")).to_have_text("3 tables are failing, from 1 cause")
    card = page.locator(".incident")
    expect(card.locator("h3")).to_contain_text("raw_app.payments")
    expect(card.locator(".followers .name")).to_have_text(late[:2])
    expect(card).to_contain_text(f"job_1 · run by {ODD_NAME} · DAG load")
    card.get_by_text("The recovery statement").click()
    expect(card.locator("pre")).to_have_text("SELECT '</script>'")
    assert page.locator("img, a[href^=javascript]").count() == 0
    card.get_by_role("link", name=ODD_NAME).click()
    expect(page.locator("h1")).to_have_text(f"p.{late[0]}")


def test_the_theme_follows_the_system_and_can_be_switched(page, visit, shop):
    page.emulate_media(color_scheme="dark")
    visit(shop(days=2))
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    page.get_by_label("Switch between light and dark").click()
    expect(page.locator("html")).to_have_css("color-scheme", "light")


def test_a_tab_that_the_first_release_stored_is_drawn(page):
    evidence = json.loads((STORED / "evidence.json").read_text(encoding="utf-8"))
    findings = {"findings": evidence["tables"][0]["findings"], "summary": {"tables": 1, "fail": 1}}
    page.set_content(run_page("Findings", "dag / task", findings, evidence))
    page.locator(".banner").first.wait_for()
    assert "was emptied of its 399,000 rows" in page.inner_text("main")
    expect(page.locator(".plot > svg rect.range")).to_have_count(15)
    assert "NaN" not in page.inner_html("main")


def test_a_failure_names_the_views_and_exposures_that_it_reaches(page, cli, scene, tmp_path):
    scene.table("p.raw.orders", 10, LAST - timedelta(hours=13))
    scene.table("p.bi.sales", modified=LAST, sql="SELECT * FROM raw.orders", schema={"a": "INT64"})
    cli.policy(dbt=str(MANIFESTS[0]))
    cli("snapshot", now=LAST)
    cli("report", "--output", str(tmp_path / "report.html"), now=LAST)
    page.goto((tmp_path / "report.html").as_uri())
    page.evaluate("location.hash = tableHref('p.raw.orders')")
    expect(page.locator("main")).to_contain_text("Affects 1 view: bi.sales")
    link = page.get_by_role("link", name="Weekly revenue")
    expect(link).to_have_attribute("href", "https://example.com/dashboards/weekly-revenue")


def test_the_record_is_on_the_health_page_and_the_tables(page, cli, scene, tmp_path):
    cli.policy({"tables": "d.*", "freshness": {"max_age": "6h"}})
    scene.table("p.d.t", 100, LAST - timedelta(days=1))
    cli("run", now=LAST - timedelta(hours=12))
    scene.table("p.d.t", 105, LAST)
    cli("run", now=LAST)
    cli("mute", "d.t", "--from", "2026-07-01", "--for", "2h", "--reason", "move", now=LAST)
    cli("report", "--output", str(tmp_path / "report.html"), now=LAST)
    page.goto((tmp_path / "report.html").as_uri())
    record = page.locator(".card", has_text="Incidents in the last 7 days")
    expect(record).to_contain_text("d.tfreshness12 hoursRecovered92.8%")
    expect(page.locator(".card", has_text="Mutes")).to_contain_text("Wed 1 Jul 00:00")
    record.get_by_role("link").click()
    expect(record).to_contain_text("Uptime: 92.8%")
