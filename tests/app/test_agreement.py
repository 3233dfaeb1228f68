"""The monitor, a gate on one table, the backtest and the page agree on the same states."""

from hypothesis import example, given, settings
from hypothesis import strategies as st

from airflow_bqmeta.app.checking import check
from airflow_bqmeta.app.history_files import import_history
from airflow_bqmeta.app.overview import health
from airflow_bqmeta.app.recorded import run_backtest
from airflow_bqmeta.app.session import Session
from airflow_bqmeta.files.csv_history import CsvOptions
from airflow_bqmeta.files.export import write_csv
from airflow_bqmeta.model.findings import Status
from airflow_bqmeta.model.results import keep_all
from airflow_bqmeta.policy.plan import Plan
from tests.builders import plan, policy
from tests.checks.growth.scenes import WEEK, around, daily, watch, writes
from tests.report.reading import stories_of

DAYS = 30
NOW = daily(DAYS)[-1]
CHECKS = ("freshness", "growth")
RULES = [{}, {"freshness": {"by": "08:00"}}, {"freshness": "off"}, {"growth": "band"}]

# How it is filled, the share of a usual load that its last one had, and its rule.
TABLES = st.tuples(
    st.sampled_from(["appended", "rebuilt", "rolling", "replaced"]),
    st.sampled_from([1, None, 0, 0.3, 0.55, 3]),
    st.sampled_from(RULES),
)


def states_of(number, how, last_share):
    """The tables share their good and bad days, so each is evidence for the others."""
    shared = around(1000, DAYS, noise=0.15, seed=99)
    own = around(5000, DAYS, WEEK, seed=number)
    loads = [load * day // 1000 for load, day in zip(own, shared, strict=True)]
    loads[-1] = last_share and int(loads[-1] * last_share)
    return writes(loads, how, f"t{number}")


def gist(findings):
    return {
        (f["table"], f["check"]): (f["status"], f["message"])
        for f in findings
        if f["check"] in CHECKS
    }


def gist_of(result):
    return gist(finding.to_json() for finding in result.findings if finding.at == NOW)


@settings(max_examples=8)
@given(st.lists(TABLES, min_size=3, max_size=4))
@example([("appended", 0.55, {})] * 4)  # a quiet day for all, which is a fault in one alone
@example([("appended", None, rule) for rule in RULES])
def test_every_use_gives_the_same_findings(sandbox, scene, tmp_path, tables):
    sandbox.reset()
    rules = policy(*({"tables": f"d.t{n}", **rule} for n, (*_, rule) in enumerate(tables)))
    states = [s for n, (how, share, _) in enumerate(tables) for s in states_of(n, how, share)]
    snapshots, file = watch(states, daily(DAYS)), tmp_path / "history.csv"
    with file.open("w") as out:
        write_csv(snapshots, rules.calendar, out)
    for live in snapshots[-1].snapshots[0].states():
        scene.table(f"p.d.{live.table_id}", live.rows, live.modified, live.created, size=live.size)

    def session():
        return Session(rules, now=NOW)

    import_history(session(), str(file), CsvOptions())
    monitor = gist_of(check(session(), Plan(rules), keep_all))
    assert len(monitor) >= len(tables)
    assert gist_of(run_backtest(session(), None, None, keep_all)) == monitor
    stories = stories_of(health(session()).to_html()).values()
    assert gist({**f, "table": s["table"]} for s in stories for f in s["findings"]) == monitor

    for (table, name), said in monitor.items():
        asked = plan(rules, [name], table, min_rows=0)  # or it demands more
        gate = gist_of(check(session(), asked, keep_all))
        is_late = monitor.get((table, "freshness"), [None])[0] == Status.FAIL
        if name == "growth" and is_late and gate[table, name] != said:
            assert gate[table, name][0] == Status.FAIL  # it reports what freshness would have
        else:
            assert gate[table, name] == said
