"""Limits and gates on loaders that skip tables, only update rows, or run beside deletes."""

from datetime import timedelta

import pytest

from airflow_bqmeta.app.gates import look
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.model.findings import StartingCount
from airflow_bqmeta.policy.demands import GateArguments, Wait
from airflow_bqmeta.policy.patterns import Pattern
from tests.builders import LONG_AGO, policy, utc

NOW = utc("2026-06-13 09:00")  # a Saturday
MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
AS_RUN_OR_GATE = pytest.mark.parametrize("arguments", [(), ("--tables", "d.t")], ids=str)


def freshness(cli, *arguments, now=NOW):
    found = cli.json("check", "--all", "--only", "freshness", *arguments, now=now)["findings"]
    return next(finding for finding in found if finding["table"] == "p.d.t")


@AS_RUN_OR_GATE
@pytest.mark.parametrize("kind", ["plain", "partitioned", "partitioned, with no history"])
def test_privacy_deletes_do_not_hide_a_stop(cli, scene, arguments, kind):
    cli.policy({"tables": "d.t", "freshness": {"max_age": "26h"}})
    parts = {}
    for back in range(12, -1, -1):
        at = NOW - back * DAY - 5 * HOUR
        if back >= 4:
            parts[f"{at:%Y%m%d}"] = {"rows": 10_000 + 37 * back, "modified": at}
        else:
            parts[min(parts)] = {"rows": parts[min(parts)]["rows"] - 15, "modified": at}
        listed = None if kind == "plain" else [{"id": id_, **own} for id_, own in parts.items()]
        scene.table(
            "p.d.t", sum(p["rows"] for p in parts.values()), at, LONG_AGO, partitions=listed
        )
        if "no history" not in kind:
            cli("snapshot", now=at + HOUR)
    late = freshness(cli, *arguments)
    assert (late["status"], late["message"]) == (
        "fail",
        "last loaded Tue 9 Jun 04:00, 4d 5h ago; the limit is 26h; "
        "it was modified Sat 13 Jun 04:00 with no new load",
    )


@pytest.fixture
def synced_until_friday(cli, scene):
    cli.policy({"tables": "d.t", "freshness": {"max_age": "12h"}})
    for back in range(60, 12, -6):
        scene.table("p.d.t", 50_000 - 100 * back, NOW - back * HOUR, LONG_AGO)
        cli("snapshot", now=NOW - back * HOUR + MINUTE)
    return 50_000 - 100 * back


@AS_RUN_OR_GATE
def test_an_update_is_a_load_and_an_edit_is_not(synced_until_friday, cli, scene, arguments):
    scene.edit("p.d.t", NOW - 2 * HOUR)
    assert freshness(cli, *arguments)["status"] == "fail"
    scene.table("p.d.t", synced_until_friday, NOW - HOUR)
    assert freshness(cli, *arguments)["status"] == "ok"


@pytest.mark.parametrize(("statement", "status"), [("UPDATE", "ok"), ("ALTER_TABLE", "fail")])
def test_a_job_shows_whether_rows_were_updated(synced_until_friday, cli, scene, statement, status):
    scene.edit("p.d.t", NOW - HOUR)  # so PARTITIONS shows nothing
    at, place = str(int((NOW - HOUR).timestamp() * 1000)), {"projectId": "p", "datasetId": "d"}
    scene.job(
        {
            "jobReference": {"projectId": "p", "location": "US"},
            "user_email": "sync@p.iam.gserviceaccount.com",
            "configuration": {"query": {"destinationTable": {**place, "tableId": "t"}}},
            "statistics": dict.fromkeys(("creationTime", "startTime", "endTime"), at)
            | {"query": {"statementType": statement}},
        }
    )
    found = cli.json("run", "--all", now=NOW)["findings"]
    assert [f["status"] for f in found if f["check"] == "freshness"] == [status]


def sync(scene, at, *names, rows=2000):
    scene.tables(
        {"name": f"p.crm.{name}", "rows": rows, "modified": at, "created": LONG_AGO}
        for name in names
    )


def see(now, *, is_last=False, new_rows=None):
    counts = {f"p.crm.{name}": StartingCount(1000, 100_000) for name in "abcde"}
    wait = Wait(NOW, new_rows, counts=counts, settle=10 * MINUTE)
    gate = GateArguments(wait=wait, matches_any=True)
    seen = look(Session(policy(), now=now), [Pattern("crm.*")], gate, is_last=is_last)
    assert not seen.faults
    return {finding.ref.table: finding.message for finding in seen.awaited}


@pytest.mark.parametrize("new_rows", [None, 1])
def test_a_sensor_waits_until_a_sync_that_skips_tables_has_finished(cli, scene, new_rows):
    sync(scene, NOW - DAY, *"abcde", rows=1000)
    cli("snapshot", now=NOW - 20 * HOUR)
    assert list(see(NOW, new_rows=new_rows)) == list("abcde")
    sync(scene, NOW + 5 * MINUTE, "a")
    assert see(NOW + 6 * MINUTE, new_rows=new_rows) == {
        "a": "was written Sat 13 Jun 09:05; waiting until no table has been written for 10m"
    }
    sync(scene, NOW + 12 * MINUTE, "b")
    assert list(see(NOW + 20 * MINUTE, new_rows=new_rows)) == ["b"]
    assert see(NOW + 23 * MINUTE, new_rows=new_rows) == {}


def test_a_look_at_200_tables_takes_one_request_while_it_waits(scene, sandbox):
    sync(scene, NOW - DAY, *(f"t{number}" for number in range(200)))
    for minutes, awaited in ((0, 200), (5, 1)):
        sandbox.reset_counts()
        assert (len(see(NOW + minutes * MINUTE)), len(sandbox.requests)) == (awaited, 1)
        sync(scene, NOW + MINUTE, "t7")
    sandbox.reset_counts()
    assert see(NOW + HOUR) == {} and len(sandbox.requests) <= 9


def test_its_last_look_sees_rows_in_a_streaming_buffer(scene):
    scene.table("p.crm.a", 5, NOW - DAY, streaming_rows=5, streaming_oldest=NOW)
    assert see(NOW + HOUR) and not see(NOW + HOUR, is_last=True)


def test_a_sensor_on_a_dataset_that_is_not_there_yet_waits(scene):
    scene.dataset("p.other")
    assert "matches no table" in see(NOW)["*"]


@pytest.mark.parametrize(
    ("fault", "code"), [(None, 0), ("gone", 1), ("emptied", 1), ("unreadable", 3), ("all late", 1)]
)
def test_with_any_only_lateness_is_forgiven(cli, scene, sandbox, fault, code):
    cli.policy({"tables": "crm.*", "freshness": {"max_age": "6h"}}, source="api")
    sync(scene, NOW - 2 * DAY, *"abc")
    cli("snapshot", now=NOW - 47 * HOUR)
    sync(scene, NOW - (DAY if fault == "all late" else HOUR), "a", rows=3000)
    if fault == "gone":
        scene.drop("p.crm.b")
    elif fault == "emptied":
        sync(scene, NOW - DAY, "b", rows=0)
    elif fault == "unreadable":
        sandbox.deny("p", "crm.b")
    gate = "check", "--only", "freshness", "--tables", "crm.*"
    assert cli(*gate, "--match", "any", now=NOW).exit_code == code
    assert cli(*gate, now=NOW).exit_code == 1


def test_match_is_refused_where_it_cannot_apply(cli):
    for more in (("--min-rows", "5"), ("--partition", "today")):
        refused = cli("check", "--tables", "d.t", "--match", "any", *more)
        assert refused.exit_code == 2 and "to a second gate" in refused.stderr
    assert cli("check", "--match", "any").exit_code == 2


@pytest.fixture
def told(slack, heard, monkeypatch):
    monkeypatch.setenv("BQMETA_SLACK_WEBHOOK_URL", slack.webhook_url)
    return heard


@pytest.mark.parametrize("name", ["stock_{:%Y%m%d_%H%M%S}", "prices_{:%Y%m%d%H%M}"])
def test_tables_named_by_their_time_are_cleaned_up_quietly_and_a_stop_is_told(
    cli, scene, told, name
):
    written = [NOW + day * DAY - HOUR + timedelta(seconds=47 * (day % 5)) for day in range(20)]
    for day, at in enumerate(written):
        scene.table(f"p.d.{name.format(at)}", 5000 + 13 * day, at, at)
        if day >= 7:
            scene.drop(f"p.d.{name.format(written[day - 7])}")
        assert cli("run", now=NOW + day * DAY).exit_code == 0
    assert not [text for text in told() if "🔴" in text or "🟡" in text]
    assert cli("run", now=NOW + 20 * DAY + 12 * HOUR).exit_code == 1
    [urgent] = told()
    assert urgent.startswith("🚨") and "YYYYMMDD" in urgent


def test_builds_that_swap_datasets_are_quiet_and_a_stop_of_both_is_told(cli, scene, told):
    for day in range(24):
        dataset = ("mart_blue", "mart_green")[day // 3 % 2]
        at = NOW + day * DAY - HOUR
        scene.table(f"p.{dataset}.orders", 90_000 + 1000 * day + day % 3, at, at)
        exit_code = cli("run", now=NOW + day * DAY).exit_code
        said = told()
        assert day < 7 or not (exit_code or any("🔴" in text for text in said))
    assert cli("run", now=NOW + 24 * DAY + 12 * HOUR).exit_code == 1
    [urgent] = told()
    assert urgent.startswith("🚨") and "mart_green.orders" in urgent and "blue" not in urgent
