"""The monitor, a gate, the backtest and the pages agree on a table that follows its input."""

import random

import pytest

from airflow_bqmeta.model import batches
from tests.app.jobs.scenes import DAY, NOW, at, load, query, store
from tests.builders import LONG_AGO
from tests.report.reading import stories_of


@pytest.fixture
def joined(cli, scene, monkeypatch):
    """Only jobs tell what the mart reads. Its dataset comes first, in a batch of its own."""
    monkeypatch.setattr(batches, "BATCH_TARGETS", 1)
    rng, rows = random.Random(1), {"source": 90_000, "mart": 90_000}

    def day(ago, kept=1.0, share=1.0, repair=0):
        new = int(rng.randint(2000, 2600) * share)
        rows["source"] += new
        rows["mart"] += int(new * kept) + repair
        scene.set_clock(NOW - ago * DAY)
        scene.table("p.shop.order", rows["source"], at("03:01", ago), LONG_AGO)
        scene.table("p.marts.fct", rows["mart"], at("06:01", ago), LONG_AGO)
        store(scene, load("shop.order", at("03:00", ago), new))
        store(scene, query("marts.fct", at("06:00", ago), "shop.order", statement="INSERT"))
        return new - int(new * kept)

    for ago in range(12, 0, -1):
        day(ago)
        assert cli("run", now=NOW - ago * DAY).exit_code == 0
    return day


def growth_of(cli, *command, now=NOW):
    found = cli.json(*command, "--all", now=now)["findings"]
    own = [f for f in found if (f["table"], f["check"]) == ("p.marts.fct", "growth")][-1]
    return own | {"context": (own.get("context") or {}).get("upstream")}


def test_a_lossy_join_is_seen_alike_everywhere_until_it_is_repaired(joined, cli, sandbox):
    missing = joined(0, kept=0.9)
    before = len(sandbox.requests)
    gate = growth_of(cli, "check", "--tables", "marts.fct")
    assert len(sandbox.requests) - before <= 9
    assert gate == growth_of(cli, "run") == growth_of(cli, "backtest")
    assert gate["message"].endswith(f"; {missing} are missing")
    assert (gate["severity"], gate["expected"]["follows"]) == ("error", ["p.shop.order"])
    assert "It follows shop.order, row for row" in cli("explain", "marts.fct", now=NOW).stdout
    cli("report", now=NOW)
    story = stories_of((cli.folder / "bqmeta-report.html").read_text())["p.marts.fct"]
    assert gate["message"] in [finding["message"] for finding in story["findings"]]

    joined(-1)
    assert growth_of(cli, "run", now=NOW + DAY)["status"] == "fail"
    joined(-2, repair=missing)
    for command in (("check", "--tables", "marts.fct"), ("run",), ("run",)):
        assert growth_of(cli, *command, now=NOW + 2 * DAY)["status"] == "ok"


def test_a_gate_stops_on_a_model_of_a_short_source_and_names_it(joined, cli):
    joined(0, share=0.02)
    gate = growth_of(cli, "check", "--tables", "marts.fct")
    assert (gate["status"], gate["context"]) == ("fail", "p.shop.order")
    assert gate == growth_of(cli, "run") == growth_of(cli, "backtest")


def test_with_its_input_denied_a_table_is_judged_alone(joined, cli, sandbox):
    joined(0, kept=0.9)
    sandbox.deny("p", "shop")
    assert cli("check", "--tables", "marts.fct", now=NOW).exit_code == 0
    assert "follows" not in growth_of(cli, "run")["expected"]
