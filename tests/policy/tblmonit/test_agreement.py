"""A file, its expansion and its conversion say the same, but for the documented differences."""

import re
from datetime import date, timedelta

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from airflow_bqmeta.checks.replay import replay
from airflow_bqmeta.model.findings import Status
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.results import RunResult
from airflow_bqmeta.model.shards import stored_name
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.tblmonit.convert import policy_of, to_yaml
from airflow_bqmeta.policy.tblmonit.expand import expand, to_toml
from airflow_bqmeta.policy.tblmonit.model import SHARDS, Dataset
from airflow_bqmeta.policy.tblmonit.parse import parse_table_list
from airflow_bqmeta.policy.tblmonit.plan import ListedPlan
from airflow_bqmeta.policy.tblmonit.regexes import pattern_for_regex
from airflow_bqmeta.policy.yaml_file import parse_policy
from tests.builders import latest, policy, snapshot, table, utc

ZONE = "Asia/Tokyo"
NOW = utc("2026-06-10T15:00+09:00")
DATASETS = ["raw", "raw_eu", "mart"]
PLAIN, PREFIXES = ["orders", "order lines", "受注"], ["visits_", "log"]
DAYS = [date(2026, 6, day) for day in (1, 9, 10)]
DATASET_REGEXES = ["*", "raw", "^raw$", "^mart|eu$", "r.w", "(?i)MART"]
TABLE_REGEXES = ["*", "order", "^orders$", r"^visits_\d{8}$", r"20[0-9]{6}$", "^log|s$", r"g\d+"]

AGES = st.integers(0, 50)
WAREHOUSES = st.fixed_dictionaries(
    {
        **{(d, name): AGES for d in DATASETS for name in PLAIN},
        **{(d, f"{prefix}20260501"): st.just(999) for d in DATASETS for prefix in PREFIXES},
    },
    optional={(d, f"{p}{day:%Y%m%d}"): AGES for d in DATASETS for p in PREFIXES for day in DAYS},
)
# Before its TimeThreshold the two differ by design, so each of these has passed.
CLOCKS = st.sampled_from(["", 'TimeThreshold = "00:00:00"', 'TimeThreshold = "09:30:15"'])
DURATIONS = st.sampled_from(["", 'DurationThreshold = "90m"', 'DurationThreshold = "24h0m0s"'])


@st.composite
def limits(draw, *, dated):
    shard = draw(st.sampled_from(list(SHARDS))) if dated else ""
    return f'DateForShards = "{shard}"\n{draw(CLOCKS)}\n{draw(DURATIONS)}\n'


@st.composite
def files(draw):
    """Plain tables may be listed twice, and under the pattern too; shards may not."""
    text = '[[FlexProject]]\nID = "p"\n'
    has_pattern = draw(st.booleans())
    if has_pattern:
        own = draw(limits(dated=True))
        assume("Threshold" in own)
        text += f"[[FlexProject.FlexDataset]]\nID = '{draw(st.sampled_from(DATASET_REGEXES))}'\n"
        text += "[[FlexProject.FlexDataset.FlexTableConfig]]\n"
        text += f"Table = '{draw(st.sampled_from(TABLE_REGEXES))}'\n{own}"
    for dataset in draw(st.lists(st.sampled_from(DATASETS), min_size=1, unique=True)):
        text += f'[[FlexProject.Dataset]]\nID = "{dataset}"\n'
        names = draw(st.lists(st.sampled_from([*PLAIN, "absent"]), min_size=1, max_size=4))
        names += [] if has_pattern else draw(st.lists(st.sampled_from(PREFIXES), unique=True))
        for name in names:
            text += f'[[FlexProject.Dataset.TableConfig]]\nTable = "{name}"\n'
            text += draw(limits(dated=name in PREFIXES))
    return text.encode()


@settings(max_examples=80)
@given(files(), WAREHOUSES)
def test_a_file_its_expansion_and_its_conversion_agree(content, ages):
    states = {
        TableRef("p", *place): table(place[1], NOW - timedelta(hours=age))
        for place, age in ages.items()
    }
    listing = {
        TableRef("p", d): [ref.table for ref in states if ref.dataset == d] for d in DATASETS
    }
    tables = parse_table_list(content, "t.toml")
    entries = expand(tables, listing).entries
    assert expand(parse_table_list(to_toml(entries).encode(), "e.toml"), {}).entries == entries

    live = snapshot(
        NOW, *(s._replace(table_id=f"{r.dataset}.{r.table}") for r, s in states.items())
    )
    replay([live], ListedPlan(policy(timezone=ZONE), entries, NOW), found := RunResult(NOW))
    stale = {f.ref._replace(table=stored_name(f.ref.table)) for f in found.problems}
    converted = parse_policy(to_yaml(tables, ZONE), "bqmeta.yaml")
    for rules in (converted, policy_of(parse_table_list(content, "t.toml"), ZONE)):
        findings = latest([live], rules, ["freshness", "presence"])
        assert {f.ref for f in findings if f.status is Status.FAIL} == stale


ATOMS = st.sampled_from(
    ["a", "b", "_", ".", ".*", "[^a]", "[a^$]", "b?", r"\w+", "(a|b$)", "(^a)", "|"]
)
REGEXES = st.builds(
    lambda start, atoms, end: start + "".join(atoms) + end,
    st.sampled_from(["", "^"]),
    st.lists(ATOMS, min_size=1, max_size=4),
    st.sampled_from(["", "$"]),
)
NAMES = st.text("ab_", min_size=1, max_size=3)


@settings(max_examples=200)
@given(REGEXES, REGEXES, NAMES, NAMES)
def test_a_rewritten_regex_takes_the_same_plain_tables(datasets, tables, dataset, name):
    pattern = Pattern(pattern_for_regex(Dataset("x.com:p", datasets, ()), tables))
    searched = bool(re.search(datasets, dataset) and re.search(tables, name))
    assert pattern.matches(TableRef("x.com:p", dataset, name)) == searched
    assert not pattern.matches(TableRef("other", dataset, name))
