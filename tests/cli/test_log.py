"""`bqmeta log`, and what `explain` and a table's page say of who writes and reads it."""

import pytest

from tests.app.jobs.scenes import DAY, HOUR, MINUTE, NOW, at, load, query
from tests.builders import LONG_AGO
from tests.report import office
from tests.report.office import ANA, DBT, DELETED, DELETED_AT, LOADER, LOOKER, by
from tests.report.reading import data_of, stories_of

LATER = NOW + HOUR


def figures(changes):
    return [(c["change"], c["rows_before"], c["rows_after"], c["rows_added"]) for c in changes]


def changes_of(cli, table, *more, now=LATER):
    told = cli.json("log", table, *more, now=now)
    assert told["exit"] == 0
    return told["changes"]


def test_log_explain_and_the_page_say_who_deleted_rows_and_when(cli, scene):
    office.arrange(cli, scene)
    changes = changes_of(cli, "raw.orders")
    assert [c["at"] for c in changes] == sorted((c["at"] for c in changes), reverse=True)
    assert changes[1]["job"].items() >= {"id": "load1", "user": LOADER, "dag": "shop"}.items()
    cli("report", "-o", "r.html", now=LATER)
    story = stories_of((cli.folder / "r.html").read_text())["p.raw.orders"]
    explained = cli.json("explain", "raw.orders", now=LATER)
    for told in (changes, explained["changes"], story["changes"]):
        (loss,) = [change for change in told if (change["rows_added"] or 0) < 0]
        assert figures([loss]) == [("changed", 62_000, 62_000 - DELETED, -DELETED)]
        assert (loss["at"], loss["by_hand"]) == (DELETED_AT.isoformat(), True)
        assert (loss["job"]["user"], loss["job"]["id"]) == (ANA, "oops")
    for command in ("log", "explain"):
        lines = cli(command, "raw.orders", now=LATER).stdout.splitlines()
        wanted = f"Fri 29 May 2026 14:07 changed 62,000 57,800 -4,200 {ANA} (by hand) job oops"
        assert wanted.split() in [line.split() for line in lines]


def test_a_dbt_model_has_its_inputs_writer_and_reach(cli, scene):
    office.arrange(cli, scene)
    told = cli.json("explain", "mart.sales", now=LATER)
    assert told["inputs"] == ["p.raw.orders", "p.raw.rates"]
    assert told["writer"].items() >= {"user": DBT, "invocation": "run0", "by_hand": False}.items()
    assert (told["reach"]["readers"], told["reach"]["tables"]) == ([LOOKER], ["p.bi.report"])
    assert figures(told["changes"][:1]) == [("replaced", 68_800, 69_800, 1_000)]
    source = cli.json("explain", "raw.rates", now=LATER)["reach"]
    assert (source["readers"], source["tables"]) == ([LOOKER], ["p.bi.report", "p.mart.sales"])
    cli("report", "-o", "r.html", now=LATER)
    page = data_of((cli.folder / "r.html").read_text())["lineage"]["p.mart.sales"]
    assert page == {key: told[key] for key in page}


def test_an_excluded_table_passes_reach_on_and_is_never_named(cli, scene):
    office.arrange(cli, scene)
    cli.policy(exclude=["mart.sales"])
    assert cli.json("explain", "raw.rates", now=LATER)["reach"]["tables"] == ["p.bi.report"]
    assert cli.json("explain", "bi.report", now=LATER)["inputs"] == ["an excluded table"]
    cli("report", "-o", "r.html", now=LATER)
    html = (cli.folder / "r.html").read_text()
    said = [cli(*c.split(), now=LATER).output for c in ("doctor", "check", "log mart.sale")]
    assert "sales" not in str([said, data_of(html), stories_of(html)])
    assert cli("log", "mart.sales", now=LATER).exit_code == 2


@pytest.mark.parametrize("how", ["denied", "off", "file"])
def test_snapshots_alone_give_each_change_but_not_who_made_it(cli, scene, sandbox, how):
    if how == "denied":
        sandbox.deny("p", right="bigquery.jobs.listAll")
    cli.policy(**({"lineage": False} if how == "off" else {}))
    office.arrange(cli, scene)
    more = ("--history", "past.csv") * (how == "file")
    changes = changes_of(cli, "raw.orders", *more)
    assert ("changed", 62_000, 58_800, -3_200) in figures(changes)
    assert not any(change["job"] for change in changes)
    for command in ("log", "explain"):
        assert "No jobs were read" in cli(command, "raw.orders", *more, now=LATER).stdout


def test_a_table_s_life_from_its_making_to_its_drop(cli, scene):
    scene.table("p.d.other", 1, LONG_AGO)
    steps = [(10, {"a": "INT64"}), (30, {"a": "INT64", "b": "DATE"}), (30, {"a": "INT64"})]
    for hour, (rows, schema) in enumerate(steps):
        scene.table("p.d.t", rows, at("01:00") + hour * HOUR, schema=schema)
        cli("run", now=at("01:30") + hour * HOUR)
    scene.drop("p.d.t")
    scene.job(by(ANA, query("d.t", at("04:00"), statement="DROP_TABLE")))
    cli("run", now=at("04:30"))
    changes = changes_of(cli, "d.t")
    assert figures(changes) == [
        ("dropped", 30, 0, -30),
        ("changed", 30, 30, 0),
        ("changed", 10, 30, 20),
        ("created", None, 10, None),
    ]
    assert (changes[0]["at"], changes[0]["job"]["user"]) == (at("04:01").isoformat(), ANA)
    assert [change["columns"] for change in changes[1:3]] == [
        [{"name": "b", "before": "DATE NULLABLE", "after": None}],
        [{"name": "b", "before": None, "after": "DATE NULLABLE"}],
    ]


def test_a_change_since_the_last_snapshot_is_there_too(cli, scene):
    scene.table("p.d.t", 100, NOW - DAY, LONG_AGO, schema={"a": "INT64"})
    cli("snapshot", now=NOW)
    scene.table("p.d.t", 130, NOW + 10 * MINUTE, schema={"a": "STRING"})
    scene.job(by(ANA, load("d.t", NOW + 9 * MINUTE, 30)))
    latest = changes_of(cli, "d.t")[0]
    assert (latest["rows_added"], latest["job"]["user"]) == (30, ANA)
    assert "a from INT64 to STRING" in cli("log", "d.t", now=LATER).stdout


def test_a_job_is_charged_only_with_its_own_rows(cli, scene):
    """Streamed rows have no job."""
    scene.table("p.d.t", 100, NOW - DAY, LONG_AGO)
    cli("snapshot", now=NOW)
    scene.table("p.d.t", 150, NOW + 10 * MINUTE)
    scene.job(by(ANA, query("d.t", NOW + 9 * MINUTE, statement="DELETE", dml={"deleted": 20})))
    deleted, streamed, _ = changes = changes_of(cli, "d.t")
    assert figures(changes[:2]) == [("changed", 170, 150, -20), ("changed", 100, 170, 70)]
    assert (deleted["job"]["user"], streamed["job"], streamed["is_exact"]) == (ANA, None, False)


def test_since_reaches_beyond_the_window_and_a_shard_stands_for_its_family(cli, scene):
    lines = ["snapshot_at,dataset_id,table_id,creation_time,last_modified_time,row_count"]
    for back in range(130, 0, -1):
        lines.append(f"{NOW - back * DAY},d,t,{LONG_AGO},{at('05:00', back)},{1_000 - back}")
    (cli.folder / "past.csv").write_text("\n".join(lines))
    cli("history", "import", "past.csv")
    scene.table("p.d.t", 1_000, at("05:00"), LONG_AGO)
    for since, number in (("2d", 2), ("30d", 30), ("120d", 120)):
        changes = changes_of(cli, "d.t", "--since", since)
        assert [change["rows_added"] for change in changes] == [1] * number
    scene.table("p.d.events_20260609", 5, at("05:00", 1))
    cli("snapshot", now=NOW)
    scene.table("p.d.events_20260610", 7, NOW + MINUTE)
    told = cli.json("log", "d.events_20260610", now=LATER)
    assert (told["table"], figures(told["changes"])[0]) == ("p.d.events_*", ("changed", 5, 12, 7))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("raw.order", "Did you mean 'orders'?"),
        ("rew.orders", "Did you mean 'raw'?"),
        ("orders", "is not [project.]dataset.table"),
        ("raw.orders --since soon", "--since: 'soon' is not a duration"),
    ],
)
def test_bad_input_exits_2_with_a_hint(cli, scene, arguments, said):
    scene.table("p.raw.orders", 1, LONG_AGO)
    result = cli("log", *arguments.split(), now=NOW)
    assert (result.exit_code, result.stdout) == (2, "") and said in result.stderr


def test_addresses_and_labels_stay_text(cli, scene, slack, monkeypatch):
    person, dag = "[bold]<!channel>\x1b[2J'\"@example.com", "_受注_-001"
    office.arrange(cli, scene, person, dag)
    for command in ("log", "explain"):
        printed = cli(command, "raw.orders", now=LATER).stdout
        assert person.replace("\x1b", " ") in printed and f"DAG {dag}" in printed
    jobs = [change["job"] for change in changes_of(cli, "raw.orders") if change["job"]]
    assert {job["user"] for job in jobs} == {person, LOADER} and jobs[0]["dag"] == dag
    scene.table("p.raw.orders", 0, NOW + 10 * MINUTE)
    scene.job(by(person, query("raw.orders", NOW + 9 * MINUTE, statement="TRUNCATE_TABLE")))
    monkeypatch.setenv("BQMETA_SLACK_WEBHOOK_URL", slack.webhook_url)
    cli("run", now=LATER)
    (message,) = slack.messages
    assert "↳ Reaches 1 reader and 2 tables\n" in slack.render(message)
    assert "<!channel>" not in str(message.blocks) and "&lt;!channel&gt;" in str(message.blocks)
