"""Partitioned tables in the sandbox: their loads, their damage, and one period's gate."""

import json
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_bqmeta.model.periods import Period
from tests.builders import LONG_AGO, utc
from tests.checks.growth.scenes import DAY, HOUR, WEEK, around
from tests.report.reading import stories_of

NOW = utc("2026-08-20 09:00")  # a Thursday
ROWS = around(41_000, 200, WEEK)


def usual(day):
    return ROWS[(day - utc("2026-03-02")).days]


class Partitioned:
    """`d.pv`, whose loader writes yesterday's partition at 04:12."""

    def __init__(self, scene, shape="%Y%m%d"):
        self.scene, self.shape, self.parts, self.more = scene, shape, {}, {}

    def write(self, at, rows_by_day):
        for day, rows in rows_by_day.items():
            self.parts[f"{day:{self.shape}}"] = {
                "id": f"{day:{self.shape}}",
                "rows": rows,
                "modified": at,
            }
        self.parts = {key: part for key, part in self.parts.items() if part["rows"]}
        total = sum(part["rows"] for part in self.parts.values())
        self.scene.table(
            "p.d.pv", total, at, LONG_AGO, partitions=[*self.parts.values()], **self.more
        )

    def load(self, today, lookback=1, changes=None):
        shares = [0.9, 0.99, 1][:lookback] if lookback > 1 else [1]
        days = {today - n * DAY: share for n, share in enumerate(shares, 1)}
        rows = {day: int(usual(day) * share) for day, share in days.items()}
        self.write(today.replace(hour=4, minute=12), rows | (changes or {}))

    def fill(self, until=NOW - DAY, days=40, lookback=1):
        for back in range(days - 1, -1, -1):
            self.load(until - back * DAY, lookback)
        return self


@pytest.fixture
def pv(scene):
    return Partitioned(scene)


@pytest.fixture
def told(cli, slack, monkeypatch):
    monkeypatch.setenv("BQMETA_SLACK_WEBHOOK_URL", slack.webhook_url)

    def run(now):
        slack.reset()
        cli("run", now=now)
        return "\n".join(map(slack.render, slack.messages))

    return run


def problems(cli, now, *arguments, command="run"):
    return cli.json(command, *arguments, now=now)["findings"]


def test_a_half_rewritten_day_is_named_until_it_is_refilled(pv, cli, told):
    pv.more = {"schema": {"day": "DATE"}, "partitioning": {"type": "DAY", "field": "day"}}
    pv.fill(lookback=3)
    assert "failing" not in told(NOW - DAY)
    monday = NOW - 3 * DAY
    held = pv.parts["20260817"]["rows"]
    pv.load(NOW, 3, {monday: 25_500})
    text = told(NOW)
    assert f"Mon 17 Aug fell from {held:,} to 25,500 rows at 04:12" in text
    assert "`p.d.recovered_pv` CLONE `p.d.pv` FOR SYSTEM_TIME AS OF TIMESTAMP '2026-08-19" in text
    pv.load(NOW + DAY, 3)
    assert "1 still open" in told(NOW + DAY)
    (finding,) = problems(cli, NOW + DAY, command="check")
    assert finding["observed"]["partitions"] == ["20260817"]
    assert {"id": "20260817", "rows": 25_500, "failed": True} in cli.json(
        "explain", "d.pv", now=NOW + DAY
    )["slices"]
    cli("report", now=NOW + DAY)
    chart = stories_of((cli.folder / "bqmeta-report.html").read_text())["p.d.pv"]["slices"]
    assert [chart["rows"][place] for place in chart["failed"]] == [25_500]
    pv.write(NOW + DAY + 2 * HOUR, {monday: usual(monday)})
    assert "d.pv recovered" in told(NOW + DAY + 3 * HOUR)


def test_damage_ends_as_not_repaired_after_two_weeks_or_when_it_is_accepted(pv, cli, told):
    pv.fill()
    told(NOW - DAY)
    pv.load(NOW, changes={NOW - 9 * DAY: 0})
    assert "Tue 11 Aug lost all its" in told(NOW)
    for days in (*range(1, 14),):
        pv.load(NOW + days * DAY)
    assert "1 still open" in told(NOW + 13 * DAY)
    pv.load(NOW + 14 * DAY, changes={NOW: 2 * usual(NOW)})
    pv.write(NOW + 14 * DAY - 4 * HOUR, {NOW: usual(NOW)})
    assert "d.pv is not repaired" in told(NOW + 14 * DAY)
    pv.write(NOW + 14 * DAY + HOUR, {NOW: 2 * usual(NOW)})
    assert "Thu 20 Aug doubled" in told(NOW + 14 * DAY + 2 * HOUR)
    cli("accept", "d.pv", now=NOW + 14 * DAY + 3 * HOUR)
    assert cli("run", now=NOW + 14 * DAY + 4 * HOUR).exit_code == 0


def test_expiry_is_no_damage_and_a_short_partition_after_it_is_named(pv, cli, scene):
    pv.more = {"partitioning": {"type": "DAY", "expirationMs": str(30 * 86_400_000)}}
    pv.fill(days=29)
    for day in (NOW + n * DAY for n in range(-1, 5)):
        pv.load(day, changes={day - 31 * DAY: 0})
        assert [f["message"] for f in problems(cli, day)] == []
    pv.load(NOW + 5 * DAY, changes={NOW - 26 * DAY: 0, NOW + 4 * DAY: 900, NOW - 9 * DAY: 0})
    (finding,) = problems(cli, NOW + 5 * DAY)
    assert finding["observed"]["partitions"] == ["20260811", "20260824"]


def test_partitions_that_bigquery_itself_expires_are_not_missed(pv, cli, scene):
    pv.more = {"partitioning": {"type": "DAY", "expirationMs": str(30 * 86_400_000)}}
    pv.fill(NOW)
    held = []
    for now in (NOW, NOW + 17 * HOUR):
        scene.set_clock(now)
        assert problems(cli, now) == []
        held.append(cli.json("explain", "d.pv", now=now)["rows"])
    assert held[0] - held[1] == usual(NOW - 30 * DAY)


def test_the_oldest_partitions_may_go_only_as_fast_as_new_ones_come(pv, cli):
    pv.fill()
    cli("run", now=NOW - DAY)
    pv.load(NOW, changes={NOW - 41 * DAY: 0})
    assert problems(cli, NOW) == []
    pv.load(NOW + DAY, changes={NOW - back * DAY: 0 for back in range(31, 41)})
    (finding,) = problems(cli, NOW + DAY)
    assert finding["observed"]["partitions"] == [f"202607{day}" for day in range(11, 21)]


def test_a_missing_day_is_overdue_though_the_table_was_written_and_then_stands(pv, cli):
    pv.fill(lookback=3)
    cli("run", now=NOW - DAY)
    pv.load(NOW, 3, {NOW - DAY: 0})
    assert [(f["check"], f["observed"]["partitions"]) for f in problems(cli, NOW)] == [
        ("freshness", ["20260819"])
    ]
    pv.load(NOW + DAY)
    (finding,) = problems(cli, NOW + DAY)
    assert finding["message"].startswith("Wed 19 Aug is missing")


@pytest.mark.parametrize("habit", ["weekends", "merges", "backfill"])
def test_what_a_table_does_by_habit_is_no_damage(pv, cli, habit):
    def load(day):
        if habit == "weekends" and (day - DAY).weekday() >= 5:
            return
        held = {day - n * DAY: pv.parts.get(f"{day - n * DAY:%Y%m%d}") for n in range(2, 20)}
        share = {"merges": 0.85, "backfill": 1.01}.get(habit)
        pv.load(day, changes={d: int(p["rows"] * share) for d, p in held.items() if p and share})

    for back in range(40, 0, -1):
        load(NOW - back * DAY)
    for day in (NOW + n * DAY for n in range(8)):
        load(day)
        assert [f["message"] for f in problems(cli, day)] == []


def test_a_table_that_stopped_before_we_came_is_late_on_the_first_run(pv, cli):
    pv.fill(NOW - 10 * DAY, days=60)
    (finding,) = problems(cli, NOW)
    assert finding["check"] == "freshness" and "20260810" in finding["observed"]["partitions"]


def test_an_archive_that_was_loaded_once_is_not_late(pv, cli):
    pv.write(NOW - 10 * DAY, {NOW - n * DAY: 5000 for n in range(11, 70)})
    assert problems(cli, NOW) == []


@pytest.mark.parametrize(
    ("period", "shape", "step", "words"),
    [
        ("HOUR", "%Y%m%d%H", HOUR, "Thu 20 Aug 03:00"),
        ("MONTH", "%Y%m", 31 * DAY, "February 2026"),
        ("YEAR", "%Y", 366 * DAY, "2020"),
    ],
)
def test_every_period_is_watched(scene, cli, period, shape, step, words):
    table = Partitioned(scene, shape)
    table.more = {"partitioning": {"type": period}}
    for back in range(30, 0, -1):
        table.write(NOW - (back - 1) * step, {NOW - back * step: 5000})
    assert problems(cli, NOW) == []
    table.write(NOW + HOUR / 4, {NOW - 6 * step: 2000})
    (finding,) = problems(cli, NOW + HOUR / 2)
    assert finding["message"] == f"{words} fell from 5,000 to 2,000 rows at 09:15"


def test_undated_partitions_count_in_the_total_and_break_nothing(pv, cli):
    pv.parts = {name: {"id": name, "rows": 7} for name in ("__NULL__", "__UNPARTITIONED__")}
    pv.fill(NOW)
    assert problems(cli, NOW) == []
    assert cli.json("explain", "d.pv", now=NOW)["rows"] == sum(p["rows"] for p in pv.parts.values())


def test_partitions_are_read_only_of_tables_that_changed_and_only_changes_are_stored(
    pv, cli, scene, sandbox
):
    def reads(now):
        sandbox.reset_counts()
        cli("run", now=now)
        return sum("PARTITIONS" in query.sql for query in sandbox.queries)

    pv.fill()
    assert (reads(NOW - DAY), reads(NOW - DAY + HOUR)) == (1, 0)
    pv.load(NOW)
    assert reads(NOW) == 1
    stored = scene.query("SELECT partition_id FROM p.bqmeta.partitions ORDER BY snapshot_at, 1")
    assert len(stored) == 41 and stored[-1] == {"partition_id": "20260819"}
    cli.policy({"tables": "d.pv", "by_partition": "off"})
    pv.load(NOW + DAY)
    assert reads(NOW + DAY) == 0


def test_when_partitions_cannot_be_read_old_damage_stays_and_the_next_run_goes_on(pv, cli, sandbox):
    pv.fill()
    cli("run", now=NOW - DAY)
    pv.load(NOW, changes={NOW - 9 * DAY: 0})
    cli("run", now=NOW)
    pv.load(NOW + DAY, changes={NOW - 8 * DAY: 0})
    sandbox.inject("denied", match="PARTITIONS", times=None)
    found = {f["check"]: f for f in problems(cli, NOW + DAY)}
    assert found["partitions"]["observed"] == {"tables": ["p.d.pv"]}
    assert found["growth"]["observed"]["partitions"] == ["20260811"]
    sandbox.clear_faults()
    (finding,) = problems(cli, NOW + DAY + HOUR)
    assert finding["observed"]["partitions"] == ["20260811", "20260812"]


def test_a_history_with_partitions_survives_export_and_import(pv, cli, scene):
    pv.fill()
    live = []
    for day, changes in ((NOW - DAY, {}), (NOW, {NOW - 9 * DAY: 0}), (NOW + DAY, {})):
        pv.load(day, changes=changes)
        live += [f["message"] for f in problems(cli, day)]
    (cli.folder / "h.csv").write_text(cli("history", "export", "--partitions").stdout)

    def replayed(*more):
        return [f["message"] for f in cli.json("backtest", *more)["findings"]]

    assert len(live) == 2 and replayed() == replayed("--history", "h.csv") == live
    scene.drop("p.bqmeta")
    cli("history", "import", "h.csv")
    assert replayed() == live == [live[0], *(f["message"] for f in problems(cli, NOW + DAY))]


HEADER = "snapshot_at,dataset_id,table_id,creation_time,last_modified_time,row_count,partition_id\n"


def test_a_files_partitions_add_up_to_their_table(cli):
    rows = [
        f"2026-08-20 09:00,d,t,2026-01-01,2026-08-2{n} 04:00,{n + 5},{part}\n"
        for n, part in enumerate(["2026/8/18", "20260819"])
    ]
    (cli.folder / "h.csv").write_text(HEADER + "".join(rows).replace("08-21", "08-20"))
    assert cli.json("explain", "d.t", "--history", "h.csv")["rows"] == 11


@pytest.mark.parametrize("bad", ["20260230", "yesterday", "123"])
def test_a_bad_partition_id_names_its_line_and_writes_nothing(cli, scene, bad):
    row = "2026-08-20 09:00,d,t,2026-01-01,2026-08-20 04:00,5,"
    (cli.folder / "h.csv").write_text(f"{HEADER}{row}20260819\n{row}{bad}\n")
    result = cli("history", "import", "h.csv")
    assert result.exit_code == 2 and "line 3, partition_id" in result.stderr
    assert "no history" in cli("backtest").stderr


def gate(cli, table, *arguments, now=NOW):
    result = cli("check", "--tables", table, *arguments, "--format", "json", now=now)
    found = json.loads(result.stdout)["findings"] if result.stdout else [{"message": result.stderr}]
    return result.exit_code, " ".join(finding["message"] for finding in found)


def test_one_periods_gate_needs_no_history(pv, cli):
    pv.fill()
    pv.write(NOW, {NOW - 3 * DAY: 0, NOW - 9 * DAY: 12})
    assert gate(cli, "d.pv$20260817") == (1, "Mon 17 Aug has no rows")
    assert gate(cli, "d.pv", "--partition", "2026-08-18") == (0, "")
    assert gate(cli, "d.pv", "--partition", "2026-08-18T23:30:00+00:00") == (0, "")
    assert gate(cli, "d.pv$20260811", "--only", "freshness") == (0, "")
    assert gate(cli, "d.pv$20260811")[1].startswith(
        "Tue 11 Aug has 12 rows, 99% below the slices around it"
    )
    assert gate(cli, "d.*", "--partition", "yesterday")[0] == 1
    for bad, words in (("soon", "is not a date"), ("2026081704", "Write it like 2026-08-17.")):
        code, message = gate(cli, "d.pv", "--partition", bad)
        assert code == 2 and words in message


def test_one_periods_gate_works_on_a_family_and_fails_on_a_plain_table(cli, scene):
    for back in range(1, 80):
        day = NOW - back * DAY
        scene.table(f"p.d.e_{day:%Y%m%d}", 12 if back == 40 else 800_000, day + DAY)
    scene.table("p.d.plain", 5, NOW)
    assert gate(cli, "d.e_*", "--partition", "2026-07-12") == (0, "")
    assert "Sat 11 Jul has 12 rows" in gate(cli, "d.e_*", "--partition", "2026-07-11")[1]
    assert gate(cli, "d.plain", "--partition", "today")[0] == 1


@pytest.mark.parametrize(
    ("zone", "kind", "now", "missing"),
    [
        ("Asia/Tokyo", "DATE", "2026-08-20 08:00+09:00", "20260819"),
        ("Asia/Tokyo", "TIMESTAMP", "2026-08-20 08:00+09:00", "20260818"),
        ("America/Los_Angeles", "DATE", "2026-08-20 20:00-07:00", "20260819"),
        ("America/Los_Angeles", "TIMESTAMP", "2026-08-20 20:00-07:00", "20260820"),
    ],
)
def test_yesterday_is_a_utc_day_only_for_a_timestamp(pv, cli, zone, kind, now, missing):
    now = utc(now)
    pv.more = {"schema": {"at": kind}, "partitioning": {"type": "DAY", "field": "at"}}
    pv.write(now - HOUR, {NOW - 5 * DAY: 10})
    rule = {"tables": "d.*", "freshness": {"by": f"{now:%H:%M}", "partition": "yesterday"}}
    cli.policy(rule, timezone=zone)
    for arguments in ([], ["--tables", "d.*", "--partition", "yesterday"]):
        (finding,) = problems(cli, now, *arguments, command="check")
        assert finding["observed"]["partitions"] == [missing]


def test_an_earlier_shard_that_is_rewritten_with_fewer_rows_is_damage_too(cli, scene):
    for back in range(1, 40):
        day = NOW - back * DAY
        scene.table(f"p.d.e_{day:%Y%m%d}", usual(day), day + 19 * HOUR)
    assert problems(cli, NOW) == []
    scene.table("p.d.e_20260804", 100, NOW + HOUR)
    assert [f["observed"]["partitions"] for f in problems(cli, NOW + 2 * HOUR)] == [["20260804"]]
    scene.table("p.d.e_20260804", usual(NOW - 16 * DAY), NOW + 3 * HOUR)
    assert problems(cli, NOW + 4 * HOUR) == []


@pytest.mark.parametrize(
    ("rows", "kept", "stands"), [(None, 40, True), (None, 2, False), (0, 40, False)]
)
def test_a_missing_shard_stands_while_its_family_keeps_that_day(cli, scene, rows, kept, stands):
    for back in range(40, 0, -1):
        day = NOW - back * DAY
        if back != 4 or rows is not None:
            scene.table(f"p.d.e_{day:%Y%m%d}", rows if back == 4 else usual(day), day + 19 * HOUR)
        if back == 4:
            assert len(problems(cli, day + DAY)) == 1
    for back in range(kept + 1, 41):
        if back != 4:
            scene.drop(f"p.d.e_{NOW - back * DAY:%Y%m%d}")
    assert any("is missing" in f["message"] for f in problems(cli, NOW)) == stands


@given(st.sampled_from(Period), st.datetimes(datetime(1960, 1, 1), datetime(2159, 1, 1)))  # noqa: DTZ001
def test_an_id_and_a_number_mean_the_same_slice(period, at):
    number = period.number(at)
    assert period.start(number) <= at < period.start(number + 1)
    assert Period.of_id(period.id(number)) == (period, period.start(number))
    assert period.numbers(np.array([int(period.id(number))])).tolist() == [number]
