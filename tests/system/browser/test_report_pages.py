"""The one-file report in Chromium, with the network off."""

import json
import re
from datetime import timedelta
from itertools import accumulate

import pytest

from airflow_bqmeta.app.overview import health
from airflow_bqmeta.app.recorded import CsvFile
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.files.csv_history import CsvOptions
from airflow_bqmeta.policy.document import read_policy
from airflow_bqmeta.report.health import Health, Source
from airflow_bqmeta.report.overview import Overview
from airflow_bqmeta.report.run import run_page
from tests.app.jobs.scenes import NOW
from tests.builders import LONG_AGO, policy
from tests.policy.dbt.test_manifest import MANIFESTS
from tests.report import office
from tests.report.warehouse import FAULTS, LAST, ODD_NAME, POLICY, TABLES, write_history
from tests.system.promises.test_stored_formats import STORED

pytestmark = pytest.mark.browser
expect = pytest.importorskip("playwright.sync_api").expect
RULES = read_policy({"projects": ["p"], **POLICY})
OVERPRINTED = """() => [...document.querySelectorAll(".plot > svg")].flatMap((chart) => {
    const labels = [...chart.querySelectorAll("text[text-anchor=middle]")];
    const gap = (a, b) => b.getBoundingClientRect().left - a.getBoundingClientRect().right;
    return labels.slice(1).filter((own, i) => gap(labels[i], own) < 4).map((own) => own.innerHTML);
})"""
BROKEN_WORDS = """() => [...document.querySelectorAll("td, td *")].flatMap((cell) =>
    [...cell.childNodes].filter((node) => node.nodeType === Node.TEXT_NODE).flatMap((node) =>
        [...node.data.matchAll(/[\\w,]+/g)].filter((word) => {
            const range = new Range();
            range.setStart(node, word.index);
            range.setEnd(node, word.index + word[0].length);
            return range.getClientRects().length > 1;
        }).map(String)))"""


@pytest.fixture
def shop(tmp_path):
    def review(age=timedelta(), days=30, rules=RULES, **story):
        file = write_history(tmp_path / "history.csv", days=days, **story)
        return health(Session(rules, now=LAST + age), CsvFile(file, CsvOptions()))

    return review


@pytest.fixture
def visit(page, tmp_path):
    """Any script error, dialog, blocked resource or request to a server fails the test."""
    mishaps = []
    for event in ("pageerror", "dialog", "console"):
        page.on(event, lambda mishap: mishaps.append(mishap))
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or mishaps.append(r.url))
    page.context.set_offline(True)

    def open_report(health_page, after=timedelta()):
        page.clock.set_fixed_time(health_page.now + after)
        (tmp_path / "report.html").write_text(health_page.to_html(), encoding="utf-8")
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


@pytest.mark.parametrize("days_until_saved", [0, 3])
def test_an_old_snapshot_is_never_green(page, visit, shop, days_until_saved):
    visit(shop(age=timedelta(days_until_saved)), after=timedelta(3 - days_until_saved))
    expect(page.locator("h1")).to_have_text("The last snapshot is 3d old")
    assert page.locator(".ok").count() == 0
    page.get_by_role("link", name="raw_app.orders").click()
    expect(page.locator(".heading")).to_contain_text("Was healthy")
    assert page.locator(".ok").count() == 0


def test_an_empty_history_says_what_to_do(page, visit):
    visit(Health(LAST, [Source(Overview(RULES))]))
    expect(page.locator(".banner")).to_contain_text("bqmeta snapshot")


def test_findings_fold_under_their_source_and_users_text_stays_text(page, visit, shop):
    late = [f"mart.{ODD_NAME}", "mart.daily_sales", "raw_app.payments"]
    tables = {**TABLES, late[0]: ("appended", 500, 100, 3), late[1]: ("appended", 500, 100, 3)}
    overview = shop(tables=tables, faults=dict.fromkeys(late, "late"))
    odd, mart, source = sorted(overview.sources[0].overview.findings, key=lambda f: f.rank)
    odd.context, mart.context = {"upstream": mart.table}, {"upstream": source.table}
    source.context = {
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
    page.set_content(run_page("Findings", findings, evidence))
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
    expect(page.locator("main")).to_contain_text("1 view (bi.sales) and 4 other tables")
    link = page.get_by_role("link", name="Weekly revenue").first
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
    expect(record).to_contain_text("d.tfreshness12hRecovered")
    expect(page.locator(".card", has_text="Mutes")).to_contain_text("Wed 1 Jul 00:00")
    page.get_by_text("To unmute it").click()
    expect(page.locator("pre")).to_have_text("bqmeta unmute d.t --policy default")
    record.get_by_role("link").first.click()
    expect(record).to_contain_text("Uptime: 92.8%")


def many_tables(number=260):
    return {f"raw.t{n:03}": ("appended", 1000 + n, 100, 3) for n in range(number)}


def test_back_and_reload_keep_the_list_and_the_place_in_it(page, visit, shop):
    visit(shop(days=2, tables=many_tables()))
    page.get_by_role("link", name="Tables", exact=True).click()
    page.get_by_label("Search tables").fill("raw.t")
    page.get_by_role("button", name="Rows").click()
    page.get_by_role("button", name="Show more").click()
    link = page.get_by_role("link", name="raw.t100")
    link.click()
    expect(page.locator("h1")).to_have_text("p.raw.t100")
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(page.locator(".list tbody tr")).to_have_count(250)
        expect(link).to_be_in_viewport()
        assert page.url.endswith("#tables&search=raw.t&sort=rows")


def test_back_finds_the_same_rows_below_cards_that_have_no_chart(page, visit, shop):
    tables = many_tables(3000)
    gone = dict.fromkeys([*tables][:8], "gone")
    overview = shop(days=2, rules=policy(), tables=tables, faults=gone)
    for finding in overview.sources[0].overview.findings:
        finding.check = "expiry"
    visit(overview)
    link = page.locator(".list").get_by_role("link", name="raw.t025", exact=True)
    expect(page.locator(".incident")).to_have_count(8)
    link.evaluate("link => link.scrollIntoView({block: 'center'})")
    before = link.bounding_box()["y"]
    link.click()
    expect(page.locator("h1")).to_have_text("p.raw.t025")
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(link).to_be_focused()
        expect(page.locator(".evidence > div")).to_have_count(0)
        assert link.bounding_box()["y"] == pytest.approx(before, abs=2)


def test_an_address_opens_only_the_table_that_it_names(page, visit, shop):
    names = ["sales.orders_v2", "old_sales.orders", "sales.Refunds", "a.stock", "b.stock"]
    visit(shop(days=2, tables=TABLES | dict.fromkeys(names, ("static", 5, 5, 0))))
    for asked, heading in {
        "sales.orders": "There is no such table here",
        "sales.orders_v2": "p.sales.orders_v2",
        "sales.refunds": "There is no such table here",
        "analytics.events_20260601": "p.analytics.events_*",
        "stock": "Several tables have this name",
    }.items():
        page.evaluate("name => location.hash = tableHref(name)", asked)
        expect(page.locator("h1")).to_have_text(heading)
    expect(page.locator(".banner .name")).to_have_text(["a.stock", "b.stock"])


def report_of(folder, rows, sizes=None, rules=()):
    """Of `d.t`, which held those rows at the end of each day."""
    lines = [
        "snapshot_at,dataset_id,table_id,creation_time,last_modified_time,row_count,size_bytes"
    ]
    for day, (held, size) in enumerate(zip(rows, sizes or rows, strict=True)):
        at = LAST - timedelta(days=len(rows) - 1 - day)
        lines.append(f"{at},d,t,2025-01-01,{at - timedelta(hours=5)},{held},{size}")
    (file := folder / "h.csv").write_text("\n".join(lines))
    return health(Session(policy(*rules), now=LAST), CsvFile(file, CsvOptions()))


def test_a_load_says_why_it_passed_outside_its_range_or_failed_inside_it(page, visit, tmp_path):
    loads = [10_000 + day * 37 % 400 for day in range(40)]
    loads[-4:-2] = 1_000, 19_200
    rule = {"tables": "d.t", "growth": {"min_rows": 5_000_000}}
    visit(report_of(tmp_path, [*accumulate(loads, initial=10**6)], rules=[rule]))
    page.evaluate("location.hash = tableHref('d.t')")
    results = page.locator("td[data-label=Result]")
    expect(results.first).to_have_text(re.compile("Failed · has .* `min_rows` is 5,000,000"))
    assert results.all_inner_texts()[1:4] == [
        "In range",
        "Passed · it makes up for earlier days",
        "Failed",
    ]


def test_a_view_that_passes_its_limit_is_healthy_and_says_why(page, visit, cli, scene):
    rules = {"tables": "bi.sales", "freshness": {"max_age": "6h"}}
    scene.table("p.raw.orders", 10, LAST - timedelta(hours=2))
    scene.table("p.bi.sales", modified=LONG_AGO, sql="SELECT * FROM raw.orders")
    cli.policy(rules)
    cli("snapshot", now=LAST)
    findings = cli.json("explain", "bi.sales", now=LAST)["findings"]
    visit(health(Session(policy(rules), now=LAST)))
    expect(page.locator(".list tr", has_text="bi.sales")).to_have_text(
        re.compile("^Healthybi.sales\\W+$")
    )
    page.get_by_role("link", name="bi.sales").first.click()
    expect(page.locator(".heading")).to_contain_text("Healthy")
    said = page.locator(".verdict .finding > p").all_inner_texts()
    assert said == [own["check"] + own["message"] for own in findings]
    assert "raw.orders" in said[0]


def test_a_table_that_shrank_shows_its_true_size(page, visit, tmp_path):
    visit(report_of(tmp_path, [10**9] * 5 + [1000], [940 * 2**30] * 5 + [2**20]))
    page.evaluate("location.hash = tableHref('d.t')")
    page.get_by_role("group", name="Size").press("End")
    expect(page.locator(".tip:visible")).to_have_text("Tue 9 Jun1 MiB")


@pytest.mark.parametrize(
    ("spelling", "family", "last", "tip"),
    [
        ("x_%Y%m%d_%H%M", "x_YYYYMMDD_HHMM", "202606090950", "2026-06-09 09:50"),
        ("x_%Y%m%d%H%M%S_eu", "x_YYYYMMDDHHMMSS_eu", "20260609095007", "2026-06-09 09:50:07"),
    ],
)
def test_shards_finer_than_an_hour_are_found_and_charted(
    page, visit, cli, scene, spelling, family, last, tip
):
    times = [LAST - timedelta(minutes=10 * back, seconds=-7) for back in range(30, 0, -1)]
    for at in times:
        scene.table(f"p.d.{at:{spelling}}", 500, at, at)
    cli.policy()
    cli("snapshot", now=LAST)
    shard = f"d.{times[-1]:{spelling}}"
    assert cli.json("explain", shard, now=LAST)["slices"][-1]["id"] == last
    visit(health(Session(policy(), now=LAST)))
    page.evaluate("name => location.hash = tableHref(name)", shard)
    expect(page.locator("h1")).to_have_text(f"p.d.{family}")
    assert "page=dataset" in page.get_by_text("Open in BigQuery").get_attribute("href")
    chart = page.get_by_role("group", name="Rows in each shard")
    chart.press("End")
    expect(page.locator(".tip:visible")).to_have_text(f"{tip}Rows: 500")
    expect(chart.locator("> svg")).to_contain_text("07:00")


def test_a_partitioned_table_is_not_called_sharded(page, visit, cli, scene):
    written = [LAST - timedelta(days=back, hours=5) for back in range(30)]
    days = [{"id": f"{at:%Y%m%d}", "rows": 500, "size": 9, "modified": at} for at in written]
    scene.table("p.d.t", 15_000, written[0], LONG_AGO, partitions=days)
    cli.policy()
    cli("snapshot", now=LAST)
    visit(health(Session(policy(), now=LAST)))
    expect(page.locator("td[data-label=Pattern]")).to_have_text("partitioned, daily")


@pytest.mark.parametrize("width", [360, 800, 1000])
def test_no_label_is_overprinted_and_no_word_is_broken(page, visit, shop, width):
    page.set_viewport_size({"width": width, "height": 800})
    visit(shop(days=40, faults=FAULTS))
    for place, last in (("#storage", ".forecast"), ("#table=raw_ads.clicks", "rect.range")):
        page.evaluate("place => location.hash = place", place)
        page.locator(f".plot {last}").first.wait_for(state="attached")
        assert page.evaluate(OVERPRINTED) == []
        assert page.evaluate(BROKEN_WORDS) == []
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_a_pasted_name_is_found(page, visit, shop):
    monthly = {f"logs.web_20260{month}": ("static", 5, 5, 0) for month in (5, 6)}
    visit(shop(days=2, tables=TABLES | monthly))
    for pasted, names in {
        "events_20261228": ["analytics.events_*"],
        "`p.analytics.events_20260101`": ["analytics.events_*"],
        "logs.web_202606": ["logs.web_YYYYMM"],
        "p:raw_app.orders": ["raw_app.orders"],
        " RAW_APP.Orders$20260609 ": ["raw_app.orders"],
        "bigquery://p/raw_app/orders": ["raw_app.orders"],
        "mart.*": ["mart.customer_value", "mart.daily_sales"],
        "orders_20260101": [],
    }.items():
        page.get_by_label("Search tables").fill(pasted)
        assert page.locator(".list .name").all_inner_texts() == names, pasted
    page.evaluate("location.hash = '#table=p:raw_app.orders'")
    expect(page.locator("h1")).to_have_text("p.raw_app.orders")


def test_a_phone_shows_every_figure_whole_and_a_tap_shows_a_charts(browser, shop, tmp_path):
    tables = TABLES | {f"{'long_name_' * 12}.t": ("appended", 185_622_000, 9_000, 3)}
    (tmp_path / "r.html").write_text(shop(tables=tables, faults=FAULTS).to_html(), encoding="utf-8")
    with browser.new_context(viewport={"width": 390, "height": 800}, has_touch=True) as phone:
        page = phone.new_page()
        for place, last in (
            ("#", ".list"),
            ("#storage", ".layer"),
            ("#table=raw_app.orders", "dl"),
        ):
            page.goto((tmp_path / "r.html").as_uri() + place)
            page.locator(last).first.wait_for()
            cut = page.evaluate(
                """() => [...document.querySelectorAll("td.number, .bars b, .tile strong")]
                    .filter((cell) => cell.getBoundingClientRect().right > 390
                        || (/^[\\d,]+$/.test(cell.textContent) && cell.matches("strong")
                            && cell.offsetHeight > 30)
                        || cell.scrollWidth > cell.clientWidth + 1)
                    .map((cell) => cell.textContent)"""
            )
            assert cut == [] and page.evaluate("document.documentElement.scrollWidth") == 390
        page.locator(".plot").first.tap()
        expect(page.locator(".tip:visible")).to_contain_text("Rows added: ")


def test_the_keyboard_reaches_a_table_its_chart_and_the_order_of_the_list(page, visit, shop):
    def tab_to(selector):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"Tab does not reach {selector}")

    visit(shop())
    tab_to("th.number button")
    page.keyboard.press("Enter")
    expect(page.locator("th button:focus")).to_have_text("Rows ↓")
    tab_to("a.name")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("p.raw_app.page_views")
    tab_to(".plot")
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".tip:visible")).to_contain_text("Mon 8 Jun")


def test_a_chart_shows_the_limit_what_was_seen_and_the_miss(page, visit, shop):
    limits = [
        {"tables": "raw_crm.contacts", "freshness": {"max_age": "6h"}},
        {"tables": "mart.daily_sales", "growth": {"min_rows": 500_000}},
    ]
    rules = read_policy({**RULES.document, "rules": [*POLICY["rules"], *limits]})
    visit(shop(faults=FAULTS, rules=rules))
    for table, figures in {
        "contacts": r"Limit6hSeen8h \d+mOver by2h \d+m",
        "payments": r"Last writeMon 8 Jun 04:\d\dDue byTue 9 Jun 06:00.*Late by4h",
        "daily_sales": r"At least500,000Seen[\d,]+Short by[\d,]+",
        "orders": r"At least[\d,]+Seen\d{3}Short by",
        "members": "Should have.*Over by",
        "tickets": "Last seen.*Seen0",
    }.items():
        card = page.locator(".incident", has=page.locator("h3", has_text=table))
        expect(card.locator(".bars")).to_contain_text(re.compile(figures))


def test_writes_around_midnight_lie_together_and_before_their_deadline(page, visit, tmp_path):
    lines = ["snapshot_at,dataset_id,table_id,creation_time,last_modified_time,row_count"]
    for day in range(30):
        at = LAST - timedelta(days=29 - day)
        written = at - timedelta(hours=11, minutes=-(day * 37 % 110))
        lines.append(f"{at},d,t,2025-01-01,{written},{1000 * (day + 50)}")
    (file := tmp_path / "h.csv").write_text("\n".join(lines))
    visit(health(Session(RULES, now=LAST), CsvFile(file, CsvOptions())))
    expect(page.locator(".list td[data-label=Size]")).to_have_text("unknown")
    page.get_by_role("link", name="d.t").click()
    chart = page.get_by_role("img", name="Arrival time")
    deadline = chart.locator(".deadline").evaluate("line => line.getBBox().y")
    heights = chart.locator(".seen").evaluate_all("dots => dots.map((dot) => dot.cy.baseVal.value)")
    assert len(heights) == 30 and min(heights) > deadline
    page.get_by_role("link", name="Storage").click()
    expect(page.locator("h1")).to_have_text("Size unknown")


def test_changes_reach_and_what_is_not_protected(page, visit, cli, scene):
    person = "<img src=x onerror=alert(1)>@example.com"
    office.arrange(cli, scene, person)
    visit(health(Session(policy(), now=NOW)))
    expect(page.locator(".incident")).to_contain_text("Reaches 1 reader and 2 tables")
    page.get_by_role("link", name="Not protected").click()
    first = page.locator("tbody tr").first
    expect(first).to_contain_text('- {tables: "p.raw.rates", freshness: {max_age: ')
    first.get_by_role("link").click()
    expect(page.locator("main")).to_contain_text(f"1 reader: {office.LOOKER}")
    page.evaluate("location.hash = tableHref('p.raw.orders')")
    deleted = page.locator("tr", has_text=f"{person} (by hand)")
    expect(deleted).to_contain_text("Fri 29 May 14:07")
    expect(deleted).to_contain_text("\u22124,200")
    page.get_by_role("link", name="Storage").click()
    unqueried = page.locator(".card", has_text="no query in these projects in 30 days")
    expect(unqueried.locator("tbody .name")).to_have_text(["old.clicks"])
