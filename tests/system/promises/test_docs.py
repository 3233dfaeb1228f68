"""The docs' policies, SQL and commands run, and their links lead somewhere.

Their Python needs Airflow, and runs in tests/_airflow.
"""

import json
import re
import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path

import jsonschema
import pytest
import yaml

from airflow_bqmeta.app.policies import policy_schema
from airflow_bqmeta.policy.yaml_file import parse_policy

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
SCHEMA = json.loads(policy_schema())
SERVERS = ("demo", "sandbox")  # they have tests of their own
ALL_IS_WELL = r"^3 checks of 1 table: 2 learning, 1 skipped\n"
# For each command in the docs: its exit code, and a regex for what it prints and then writes to
# files. A page's commands run in order, on the warehouse of `acme`.
EXPECTED = {
    "init --project acme-prod": (0, r"^Wrote bqmeta.yaml.*\nprojects:\W+acme-prod"),
    "init --project my-project": (0, r"^Wrote bqmeta.yaml.*\nprojects:\W+my-project"),
    "doctor": (0, r"1 table in 1 dataset.*snapshots in US can be written.*\nReady to run"),
    "config validate": (0, r"^bqmeta.yaml is valid. It has 1 project and"),
    "run": (0, ALL_IS_WELL + "Nothing to post"),
    "snapshot": (0, r"^Recorded 1 table of 1 dataset in acme-prod.bqmeta.snapshots"),
    # It follows `config convert`, whose file names shards that the warehouse lacks.
    "check": (1, r"fail +acme-prod.web.visits_\* +presence +is not there"),
    "check --only growth,freshness --all": (0, r"freshness +last.*growth +has 9.*: 2 learning\n$"),
    "check --tables raw_app.* --format json": (0, r'^{"findings": \[\], .*"tables": 1, "ok": 1,'),
    "check --tables raw_app.page_views --partition 2026-08-17": (1, r"page_views .* is not there"),
    "explain raw_app.orders": (0, r"^acme-prod.raw_app.orders +learning\n9 rows, 900 B"),
    "log raw_app.orders --since 2d": (0, r"^acme-prod.raw_app.orders: 1 change .*created +9\n"),
    # The page's `run` and `snapshot` count as one where they fall in the same second.
    "backtest": (0, r"^(6|9) checks of 1 table: (4 learning, 2|6 learning, 3) skipped\n"),
    "backtest --history history.csv": (0, ALL_IS_WELL),
    "backtest --history history.csv --only growth": (0, r"table: 1 learning, 1 unknown\n$"),
    "history export": (0, r"^snapshot_at,.*,acme-prod,raw_app,orders,.*,9,900,TABLE,"),
    "history import history.csv": (0, r"^Read 1 row in 1 snapshot; added 0 snapshots"),
    "mute raw_app.* --for 2d --reason moving to the new loader": (0, r"^Muted raw_app.\* until"),
    "mute --list": (0, r"^raw_app.\* until .*: moving to the new loader\n$"),
    "mute raw_app.orders --for 6h --only freshness --reason it is late": (0, r"\(only freshness\)"),
    "incidents --since 2026-06-01 --until 2026-06-30 --severity error": (0, r"^No incident "),
    "unmute raw_app.*": (0, r"^Unmuted raw_app.\*"),
    "accept raw_app.orders --reason one shop has closed": (
        0,
        r"orders has no failure",
    ),
    "watchdog --max-age 3h": (0, r"ok .* last run on acme-prod .*the limit is 3h"),
    "cost": (0, r"^900 B of logical storage.*acme-prod.raw_app +0 B +0 B +900 B"),
    "cost --history history.csv --format json": (0, r'^{.*"acme-prod.raw_app".*: 900\b'),
    "report --output report.html": (0, r"\(1 table, 0 problems\).*<html"),
    "report --output report.html --history history.csv": (0, r"\(1 table, 0 problems\).*<html"),
    "freshness tables.toml --detail --now 2026-06-10T12:00": (
        0,
        r"^acme-prod.web.visits_20260609 \(Table doesn't exist\)\n$",
    ),
    "config schema": (0, r'"title": "A bqmeta policy"'),
    "config convert tables.toml --timezone Asia/Tokyo": (
        0,
        r"timezone: Asia/Tokyo\n.*acme-prod.web.visits_\*.*by: '10:30'\s+shard: yesterday",
    ),
}


def blocks(page, *languages):
    pattern = rf"^ *```(?:{'|'.join(languages)})\n(.*?)^ *```"
    return re.findall(pattern, page.read_text(encoding="utf-8"), re.M | re.S)


def commands(page):
    if page.name == "tutorial.md":  # it has a test of its own
        return []
    lines = "".join(blocks(page, "sh", "console")).splitlines()
    found = [
        shlex.split(n.removeprefix("$ "), comments=True)
        for n in lines
        if re.match(r"(\$ )?bqmeta ", n)
    ]
    return [words[1:] for words in found if words[1] not in SERVERS]


def pages_with(find):
    return pytest.mark.parametrize("page", [p for p in PAGES if find(p)], ids=lambda p: p.name)


@pytest.fixture
def acme(cli, scene, slack, monkeypatch):
    now = datetime.now(UTC)
    monkeypatch.setenv("BQMETA_SLACK_WEBHOOK_URL", slack.webhook_url)
    cli.policy(projects=["acme-prod"])
    scene.table("acme-prod.raw_app.orders", rows=9, modified=now - timedelta(hours=1))
    assert cli("run", now=now - timedelta(minutes=1)).exit_code == 0
    (cli.folder / "history.csv").write_text(cli("history", "export").stdout)


@pages_with(lambda page: blocks(page, "yaml"))
def test_policies(page):
    for text in blocks(page, "yaml"):
        whole = text if "projects:" in text else f"projects: [acme-prod]\n{text}"
        assert parse_policy(whole, page.name).projects
        jsonschema.validate(json.loads(json.dumps(yaml.safe_load(whole), default=str)), SCHEMA)


@pages_with(lambda page: blocks(page, "sql"))
def test_sql(page, acme, cli, scene):
    cli.policy({"tables": "*.*", "freshness": {"max_age": "1m"}}, projects=["acme-prod"])
    cli("run")
    for sql in blocks(page, "sql"):
        assert scene.query(sql)


def test_the_query_for_a_bi_tool_counts_one_fault_of_two_tables(cli, scene):
    noon = datetime(2026, 6, 10, 12, tzinfo=UTC)
    rule = {"tables": "*.*", "freshness": {"max_age": "6h"}}
    cli.policy(rule, {"tables": "lab.*", "severity": "warn"}, projects=["acme-prod"])
    for name in ("crm.lead", "crm.task", "lab.trial"):
        scene.table(f"acme-prod.{name}", rows=9, modified=noon - timedelta(hours=1))
    for hours in (0, 6, 7):  # they are late from 03:00 on 11 June in Tokyo
        cli("run", now=noon + timedelta(hours=hours))
    (sql,) = blocks(ROOT / "docs/guides/on-call.md", "sql")
    rows = [[*map(str, row.values())] for row in scene.query(sql)]
    assert rows == [["2026-06-11", "1", "2"]]


def test_the_guide_to_uninstall_names_all_that_stays(acme, scene):
    page = (ROOT / "docs/guides/uninstall.md").read_text(encoding="utf-8")
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("airflow_bqmeta/**/*.py"))
    variables = re.findall(r'(?i:key)[\w, ]* = f?"(bqmeta_\w+)', source)
    assert {*re.findall(r"`(bqmeta_\w+)\*?`", page)} > {*variables} != set()
    sql = "SELECT DISTINCT table_schema FROM `acme-prod.region-us`.INFORMATION_SCHEMA.TABLES"
    (ours,) = {row["table_schema"] for row in scene.query(sql)} - {"raw_app"}
    assert f"bq rm -r -d acme-prod:{ours}\n" in page


def files_in(folder):
    return {(path, path.stat().st_mtime_ns) for path in folder.iterdir() if path.is_file()}


def test_every_expectation_is_of_a_documented_command():
    lines = (" ".join(words) for page in PAGES for words in commands(page))
    assert {line.replace("$PROJECT", "acme-prod").split(" > ")[0] for line in lines} == {*EXPECTED}


@pages_with(commands)
def test_commands(page, acme, cli):
    for toml in blocks(page, "toml")[:1]:
        (cli.folder / "tables.toml").write_text(toml)
    for words in commands(page):
        words = [word.replace("$PROJECT", "acme-prod") for word in words]
        if words[0] == "init":
            (cli.folder / "bqmeta.yaml").unlink()
        output = words.pop() if ">" in words else None
        words = [word for word in words if word != ">"]
        exit_code, pattern = EXPECTED[" ".join(words)]
        before = files_in(cli.folder)
        result = cli(*words)
        assert result.exit_code == exit_code, (words, result.output)
        written = [path.read_text(encoding="utf-8") for path, _ in files_in(cli.folder) - before]
        assert re.search(pattern, "".join([result.stdout, *written]), re.S), (words, result.output)
        if output:
            (cli.folder / output).write_text(result.stdout)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links(page):
    contents = (ROOT / "docs/index.md").read_text(encoding="utf-8")
    assert page.name in f"README.md CHANGELOG.md index.md {contents}"
    for link in re.findall(r"\]\((?!http)([^)\s]+)\)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
