"""What `make ui` starts: every example DAG as it is shipped, on a real Airflow with its web UI.

The tests are one story, and run in order.
"""

import json
import re
import subprocess
from urllib.parse import quote, urlencode

import pytest
import requests

from airflow_bqmeta._demo.airflow_home import AIRFLOW_3, AIRFLOW_VERSION
from airflow_bqmeta._demo.running import DAILY, MONITOR, running_demo
from airflow_bqmeta._sandbox.scene import Scene
from airflow_bqmeta.app.accepting import accept
from airflow_bqmeta.app.run import run_and_tell
from airflow_bqmeta.destinations.slack import Slack
from airflow_bqmeta.incidents.incident import Decision
from tests.builders import LONG_AGO
from tests.report.reading import data_of
from tests.system.runs import trigger
from tests.system.users import User, add_users

pytestmark = pytest.mark.browser
expect = pytest.importorskip("playwright.sync_api").expect

MART, WATCHER = "bqmeta_gated_mart", "bqmeta_on_table_update"
SOURCE = f"{MONITOR} / monitor"
MUTE = {"verb": "mute", "source": SOURCE, "target": "acme-prod.raw_ads.spend", "reason": "known"}
VIEWER = User("viewer", (MONITOR, DAILY, MART))
OUTSIDER = User("outsider", (MART,), (MART,))
MORE_DAGS = """
from datetime import datetime
from airflow.providers.common.compat.sdk import DAG
from airflow_bqmeta.operators import *
from airflow_bqmeta.sensors import BigQueryFreshnessSensor

with DAG("waits", schedule="@once", start_date=datetime(2025, 1, 1)):
    BigQueryFreshnessSensor(
        task_id="wait", tables=["other.d.t", "other.d.u"], max_age="6h", deferrable=True,
        poke_interval=5,
    )

class Subclass(BigQueryFreshnessCheckOperator):
    pass

with DAG("by_hand", schedule=None):
    Subclass(task_id="gate", tables="other.d.{{ run_id }}", max_age="6h")

with DAG("second", schedule=None):
    BigQueryMetadataSnapshotOperator(task_id="snapshot", projects="other")
"""
# As on a busy machine, where the reader types before Airflow learns that its frame has loaded.
HOLD_BACK_THE_FRAMES_LOAD = """
HTMLIFrameElement.prototype.addEventListener = (type, listener) => {
  if (type === "load") window.tellOfTheLoad = listener;
};
"""
SCROLL_AND_GO_BACK_TO_SLOW_CHARTS = """() => {
  const quick = fetch;
  window.fetch = (...given) => pause(1).then(() => quick(...given));
  scrollBy(0, 50);
  parent.history.back();
}"""


def prepare(home):
    add_users(home.env, [VIEWER, OUTSIDER])
    (home.dags / "waits.py").write_text(MORE_DAGS)
    for name in "tu":
        Scene(home.env["BIGQUERY_EMULATOR_HOST"]).table(f"other.d.{name}", 5, LONG_AGO)


@pytest.fixture(scope="module")
def demo():
    with running_demo(serve=True, say=print, prepare=prepare) as demo:
        demo.home, demo.api, demo.cookies = demo.airflow.home, demo.airflow.api, {}
        assert demo.outcome().mistakes == []
        # A new hour would start another run in the middle of a test.
        demo.api.call("PATCH", "dags", MONITOR, body={"is_paused": True}, update_mask="is_paused")
        wait_for_runs(demo, MONITOR)
        yield demo


@pytest.fixture
def page(page):
    page.set_viewport_size({"width": 1920, "height": 900})  # or Airflow puts our tab under "More"
    return page


def wait_for_runs(demo, dag_id):
    """Gives the states in which they ended."""

    def states():
        found = [run["state"] for run in demo.api.runs(dag_id)]
        return not {"running", "queued"}.intersection(found) and found

    return demo.airflow.wait_until(states, f"the runs of {dag_id}")


def log_in(page, demo, user):
    """Each user fills in the form once, since Airflow 2 limits how often it is sent."""
    if user.name in demo.cookies:
        page.context.add_cookies(demo.cookies[user.name])
        return
    page.goto(f"{demo.home.url}/{'auth/login' if AIRFLOW_3 else 'login/'}")
    page.locator("[name=username]").fill(user.name)
    page.locator("[name=password]").fill(user.password)
    page.locator("[type=submit]").click()
    page.wait_for_url(lambda url: "login" not in url)
    demo.cookies[user.name] = page.context.cookies()


def run_id(demo, dag_id):
    return demo.api.runs(dag_id)[0]["dag_run_id"]


def tab_url(demo, dag_id, task_id):
    place = {"dag_id": dag_id, "run_id": run_id(demo, dag_id), "task_id": task_id}
    return f"{demo.home.url}/bqmeta/task?{urlencode(place)}"


def open_task(page, demo, dag_id, task_id):
    run, root = run_id(demo, dag_id), f"{demo.home.url}/dags/{dag_id}"
    place = urlencode({"dag_run_id": run, "task_id": task_id, "tab": "details"})
    page.goto(f"{root}/runs/{quote(run)}/tasks/{task_id}" if AIRFLOW_3 else f"{root}/grid?{place}")


def open_health(page, demo, user):
    log_in(page, demo, user)
    if AIRFLOW_3:
        page.goto(demo.home.url)
        page.locator("a[href$='/plugin/bqmeta']").click()
        return page.frame_locator("iframe")
    page.goto(f"{demo.home.url}/bqmeta/health")
    return page


def look_now(view):
    """As when the reader comes back to the tab, which spares a test the page's own wait."""
    view.locator("body").evaluate("() => document.dispatchEvent(new Event('visibilitychange'))")


def test_every_example_runs(demo):
    assert wait_for_runs(demo, MART) == ["success"]
    if AIRFLOW_VERSION >= (3, 3):
        demo.airflow.wait_until(lambda: demo.go_on() or demo.api.runs(WATCHER), "the watcher")
        assert wait_for_runs(demo, WATCHER) == ["success"]


def test_the_cli_line_works_as_it_is_printed(demo, tmp_path):
    done = subprocess.run(
        demo.cli_line(),
        shell=True,
        env={"PATH": "/usr/bin:/bin"},
        cwd=tmp_path,
        capture_output=True,
    )
    assert done.returncode == 1 and b"raw_app.payments" in done.stdout


def test_slack_the_log_the_tab_and_the_page_count_alike(page, demo):
    assert "14 tables failing, 2 warnings" in demo.outcome().messages[-1][1]
    assert "14 tables failing, 2 warnings" in demo.home.task_logs(MONITOR)
    log_in(page, demo, VIEWER)
    open_task(page, demo, MONITOR, "monitor")
    if AIRFLOW_3:
        page.get_by_role("link", name="BigQuery findings").click()
    else:
        page.goto(page.get_by_role("link", name="Findings").evaluate("link => link.href"))
    tab = page.frame_locator("iframe") if AIRFLOW_3 else page
    counts = re.compile("14 tables are failing(, from 9 causes)?2 warnings")
    expect(tab.locator(".banner")).to_contain_text(counts)
    tab.get_by_role("button", name="Show more").click()
    expect(tab.locator(".incident:has(.miss)")).to_have_count(13)
    page.goto(f"{demo.home.url}/bqmeta/health")
    expect(page.locator(".banner")).to_contain_text(counts)
    expect(page.get_by_label("History")).to_have_count(0)  # though two DAGs take snapshots


def test_a_search_and_a_table_are_in_airflows_address_and_outlast_a_reload(page, demo):
    page.add_init_script(HOLD_BACK_THE_FRAMES_LOAD)
    view = open_health(page, demo, demo.home.admin)
    view.get_by_label("Search tables").fill("acme-prod:raw_app.order*")
    page.evaluate("window.tellOfTheLoad?.()")
    page.wait_for_timeout(1000)  # for Airflow to change its address, and the page to see that
    expect(view.locator(".list tbody tr")).to_have_count(2)
    view.locator(".list").get_by_role("link", name="raw_app.orders").click()
    expect(view.locator(".plot > svg")).to_have_count(3)
    assert page.url.endswith("#table=acme-prod.raw_app.orders")
    page.reload()
    expect(view.locator("h1")).to_have_text("acme-prod.raw_app.orders")
    view.locator("h1").evaluate(SCROLL_AND_GO_BACK_TO_SLOW_CHARTS)
    expect(view.locator(".list tbody tr")).to_have_count(2)
    expect(view.get_by_label("Search tables")).to_be_in_viewport()


def test_a_waiting_sensor_says_what_for_and_its_tab_follows_it(page, demo):
    log_in(page, demo, demo.home.admin)
    demo.airflow.wait_until(lambda: demo.api.runs("waits"), "the sensor")
    page.goto(tab_url(demo, "waits", "wait"))
    expect(page.locator("h1")).to_have_text("Waiting for 2 tables")
    Scene(demo.sandbox.url).table("other.d.t", 9)
    expect(page.locator("h1")).to_have_text("Waiting for 1 table")
    expect(page.locator(".miss")).to_contain_text("Limit6h")
    assert "Waiting for other.d.u" in demo.home.task_logs("waits")
    Scene(demo.sandbox.url).table("other.d.u", 9)
    expect(page.locator("h1")).to_have_text("Nothing failed")


def test_mute_unmute_and_accept_are_recorded_under_the_users_name(page, demo):
    view = open_health(page, demo, demo.home.admin)

    def press(verb, table):
        view.get_by_role("button", name=f"{verb} acme-prod.{table}").first.click()
        page.keyboard.type(f"<b>{verb}</b>\n")
        expect(view.locator("dialog")).to_have_count(0)

    press("Mute", "analytics_web.events_*")
    expect(view.locator(".banner")).to_contain_text("13 tables are failing")
    expect(view.locator(".card:has(> h2:text-is('Mutes'))")).to_contain_text("<b>Mute</b>admin")
    press("Unmute", "analytics_web.events_[*]")
    expect(view.locator(".banner")).to_contain_text("14 tables are failing")
    press("Accept", "raw_app.coupons")
    expect(view.locator(".banner")).to_contain_text("1 accepted")
    sql = """SELECT kind, actor, JSON_VALUE(detail, '$.reason') FROM `acme-prod.bqmeta.events`
        WHERE actor IS NOT NULL ORDER BY event_at"""
    assert list(demo.loader.session().bigquery.query(sql, None)) == [
        ["muted", "admin", "<b>Mute</b>"],
        ["unmuted", "admin", "<b>Unmute</b>"],
        ["accepted", "admin", "<b>Accept</b>"],
    ]


def test_an_open_page_follows_the_monitor_when_a_source_is_mended(page, demo):
    view = open_health(page, demo, VIEWER)
    expect(view.locator(".incident").first).to_contain_text("3 tables downstream")
    payments = "acme-prod.raw_app.payments"
    a_week_ago = [write for write in demo.loader._writes if write.name == payments][-7]
    demo.loader.add_late_rows(payments, a_week_ago.loaded)
    run_and_tell(demo.loader.session(), [Slack.connect(demo.slack.webhook_url)])
    assert "recovered" not in demo.slack.messages[-1].text  # its marts are still late
    look_now(view)
    expect(view.locator(".incident", has_text="Needs a rebuild").first).to_be_visible()
    expect(view.locator(".list tr", has_text="raw_app.payments")).to_contain_text("Healthy")
    expect(view.locator("main")).not_to_contain_text("Because of raw_app.payments")


def post(page, demo, action, **headers):
    page.goto(f"{demo.home.url}/bqmeta/health")
    token = {"X-CSRFToken": data_of(page.content()).get("csrf_token", "")}
    headers = {"Content-Type": "application/json", **token, **headers}
    url = f"{demo.home.url}/bqmeta/action"
    return page.request.post(url, data=json.dumps(action), headers=headers, max_redirects=0)


def pages(demo):
    root = f"{demo.home.url}/bqmeta"
    charts = f"{root}/charts?{urlencode({'source': SOURCE, 'part': 0})}"
    return (
        f"{root}/health",
        f"{root}/health?history=acme-prod.bqmeta",
        charts,
        tab_url(demo, MONITOR, "monitor"),
    )


def test_someone_who_is_not_logged_in_is_refused(demo):
    answers = [requests.get(url, allow_redirects=False, timeout=120) for url in pages(demo)]
    assert {answer.status_code for answer in answers} == {401 if AIRFLOW_3 else 302}
    url = f"{demo.home.url}/bqmeta/action"
    answer = requests.post(url, json=MUTE, allow_redirects=False, timeout=120)
    assert answer.status_code in ((401,) if AIRFLOW_3 else (302, 400))


def test_a_viewer_reads_but_has_no_buttons_and_is_refused(page, demo):
    view = open_health(page, demo, VIEWER)
    expect(view.locator(".incident").first).to_be_visible()
    expect(view.locator(".actions")).to_have_count(0)
    assert {page.request.get(url).status for url in pages(demo)} == {200}
    for verb in ("mute", "unmute", "accept"):
        assert post(page, demo, MUTE | {"verb": verb}).status == 403


def test_a_user_of_another_dag_is_refused(page, demo):
    log_in(page, demo, OUTSIDER)
    assert {page.request.get(url).status for url in pages(demo)} == {403}
    assert page.request.get(tab_url(demo, MART, "check_mart")).status == 200
    for source in (SOURCE, f"{MART} / check_mart"):
        assert post(page, demo, MUTE | {"source": source}).status == 403


def test_another_sites_request_and_a_bad_one_are_refused(page, demo):
    log_in(page, demo, demo.home.admin)
    assert post(page, demo, MUTE, **{"Content-Type": "text/plain"}).status == 403
    assert post(page, demo, MUTE, **{"Sec-Fetch-Site": "cross-site"}).status == 403
    for bad, words in (
        ({"reason": " "}, "Give a reason"),
        ({"span": "soon"}, "soon"),
        ({"target": "other.d.t"}, "does not watch"),
        ({"target": "t"}, "'t'"),
    ):
        answer = post(page, demo, MUTE | bad)
        assert answer.status == 400 and words in answer.text()
    assert data_of(page.content())["mutes"] == []


@pytest.mark.skipif(not AIRFLOW_3, reason="Airflow 2's API edits no XCom")
def test_an_edited_xcom_cannot_point_the_page_elsewhere(page, demo):
    elsewhere = {"table": "other.bqmeta.t", "job_project": "other"}
    task = "dags", MONITOR, "dagRuns", run_id(demo, MONITOR), "taskInstances", "monitor"
    demo.api.call("PATCH", *task, "xcomEntries", "bqmeta_page", body={"value": elsewhere})
    log_in(page, demo, demo.home.admin)
    data = data_of(page.request.get(f"{demo.home.url}/bqmeta/health").text())
    assert (data["histories"], data["projects"]) == (["acme-prod.bqmeta"], ["acme-prod"])


def test_a_history_that_cannot_be_read_is_said_and_the_page_comes_back(page, demo):
    log_in(page, demo, VIEWER)
    demo.sandbox.deny("acme-prod", "bqmeta")
    try:
        page.goto(f"{demo.home.url}/bqmeta/health")
        expect(page.locator("h1")).to_have_text("The history could not be read")
        expect(page.locator(".banner")).to_contain_text("acme-prod.bqmeta")
    finally:
        demo.sandbox.allow("acme-prod", "bqmeta")
    look_now(page)
    expect(page.locator("h1")).to_contain_text("tables are failing")


def test_airflows_own_buttons_work_and_an_open_tab_follows_them(page, demo):
    def task():
        return next(t for t in demo.api.tasks(demo.api.runs(DAILY)[0]) if t["task_id"] == "growth")

    log_in(page, demo, demo.home.admin)
    tab = page.context.new_page()
    tab.goto(tab_url(demo, DAILY, "growth"))
    expect(tab.locator("h1")).to_have_text("7 tables are failing")

    accept(demo.loader.session(), ["raw_app.order_items"], Decision("test"))
    open_task(page, demo, DAILY, "growth")
    is_early_3 = (3, 0) < AIRFLOW_VERSION < (3, 3)
    clear = "^Clear Task Instance" if is_early_3 else "to clear$|^Clear and retry task"
    page.get_by_role("button", name=re.compile(clear)).click()
    page.get_by_role("dialog").get_by_role("button", name=re.compile("^(Confirm|Clear)$")).click()
    demo.airflow.wait_until(
        lambda: (task()["try_number"], task()["state"]) == (2, "failed"), "Clear"
    )
    tab.bring_to_front()
    expect(tab.locator("h1").first).to_have_text("6 tables are failing")

    for state in ("success", "failed"):
        open_task(page, demo, DAILY, "growth")
        page.get_by_role("button", name=re.compile("^Mark Task Instance as|^Manually set")).click()
        page.get_by_role("menuitem", name=re.compile(state, re.IGNORECASE)).click()
        page.get_by_role("dialog").get_by_role("button", name=re.compile("^(Confirm|Mark)")).click()
        demo.airflow.wait_until(lambda state=state: task()["state"] == state, f"Mark {state}")


@pytest.mark.skipif(not AIRFLOW_3, reason="Airflow 2 has no tabs")
def test_a_tab_names_its_run_and_agrees_with_airflows_header_after_back(page, demo):
    log_in(page, demo, demo.home.admin)
    for name in "tu":
        trigger(demo.api, "by_hand", name)
    wait_for_runs(demo, "by_hand")
    page.goto(f"{demo.home.url}/dags/by_hand/runs/t/tasks/gate")
    page.get_by_role("link", name="BigQuery findings").click()  # though its class is the user's
    tab = page.frame_locator("iframe")
    expect(tab.locator(".scope")).to_have_text("by_hand / gate · t")
    page.locator("a[href*='/runs/u/tasks/gate']").first.click()
    expect(tab.locator(".scope")).to_have_text("by_hand / gate · u")
    page.evaluate("history.back()")  # it takes only the frame back
    page.wait_for_function("frames[0].location.search.includes('run_id=t')")
    expect(tab.locator(".scope")).to_have_text("by_hand / gate · u")
    expect(tab.locator("main")).to_contain_text("d.u")
    assert "/runs/u/" in page.url


@pytest.mark.skipif(AIRFLOW_VERSION < (3, 4), reason="before 3.4, a tab is on every task")
def test_another_providers_task_has_no_tab_of_ours(page, demo):
    log_in(page, demo, demo.home.admin)
    ours = page.get_by_role("link", name="BigQuery findings")
    open_task(page, demo, MART, "check_mart")
    expect(ours).to_be_visible()
    page.locator("a[href*='/tasks/build_mart']").last.click()
    expect(ours).to_have_count(0)
    expect(page.get_by_role("link", name="XCom")).to_be_visible()


@pytest.mark.skipif(not AIRFLOW_3, reason="Airflow 2 shows the page in no frame")
def test_a_link_works_after_the_menu_entry_was_pressed_twice(page, demo):
    view = open_health(page, demo, VIEWER)
    view.get_by_role("link", name="Storage").click()
    page.locator("a[href$='/plugin/bqmeta']").click()
    view.locator(".list").get_by_role("link", name="raw_app.orders").click()
    for _ in range(2):
        expect(view.locator("h1")).to_have_text("acme-prod.raw_app.orders")
        assert len(page.frames) == 2
        page.reload()


def test_a_second_history_outlasts_a_reload(page, demo):
    trigger(demo.api, "second", "once")
    wait_for_runs(demo, "second")
    view = open_health(page, demo, demo.home.admin)
    view.get_by_label("History").select_option("other.bqmeta")
    view.locator(".list").get_by_role("link", name="d.t", exact=True).click()
    page.reload()
    expect(view.locator("h1")).to_have_text("other.d.t")
    expect(view.get_by_label("History")).to_have_value("other.bqmeta")


def test_when_the_monitors_file_breaks_its_last_result_is_shown_as_stopped(page, demo):
    log_in(page, demo, VIEWER)
    page.goto(f"{demo.home.url}/bqmeta/health")
    (demo.home.dags / f"{MONITOR}.py").write_text("from airflow import DAG, nothing")
    # The snapshots of the daily DAG go on, and must not hide it.
    expect(page.locator("main")).to_contain_text(re.compile(f"{SOURCE} has stopped.*DAG's file"))
    (demo.home.dags / f"{DAILY}.py").unlink()
    expect(page.locator("h1").first).to_have_text("The monitor has stopped")
    expect(page.locator("h1").last).to_contain_text("tables were failing")
