"""A policy is the same after it has been handed to another process."""

import json
from datetime import date, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.policy.arguments import Arguments
from airflow_bqmeta.policy.document import deserialise, serialise
from airflow_bqmeta.policy.tblmonit.convert import policy_of
from airflow_bqmeta.policy.tblmonit.parse import parse_table_list
from airflow_bqmeta.policy.yaml_file import parse_policy
from tests.builders import policy

TABLE_LIST = b"""
[[Project]]
ID = "p"
[[Project.Dataset]]
ID = "d"
[[Project.Dataset.TableConfig]]
Table = "orders"
DurationThreshold = "24h"
[[Project.Dataset.TableConfig]]
Table = "events_"
DateForShards = "ONE_DAY_AGO"
"""


def handed_over(original):
    return deserialise(json.loads(json.dumps(serialise(original))))


def test_python_values_give_the_same_settings():
    freshness = {"max_age": timedelta(hours=26, seconds=0.5), "by": time(9), "days": {"mon", 15}}
    rule = {"tables": ("a.*", "re:b\\..*"), "freshness": freshness}
    holidays = {"country": "JP", "extra": [date(2026, 8, 14)]}
    original = policy(rule, timezone=ZoneInfo("Asia/Tokyo"), holidays=holidays)
    restored, ref = handed_over(original), TableRef("p", "b", "t")
    assert restored.settings(ref) == original.settings(ref)
    assert restored.settings(ref).freshness.max_age == timedelta(hours=26, seconds=0.5)
    assert restored.calendar.zone == ZoneInfo("Asia/Tokyo")
    assert restored.calendar.is_holiday(date(2026, 8, 14))


def test_each_rule_keeps_its_file_and_line():
    text = "projects: [p]\nrules:\n  - {tables: d.a, growth: off}\n  - {tables: d.b, load: on}\n"
    origins = [rule.origin for rule in handed_over(parse_policy(text, "f.yaml")).rules]
    assert origins == ["f.yaml, line 3", "f.yaml, line 4"]


@pytest.mark.parametrize("with_arguments", [False, True])
def test_a_tblmonit_policy_still_watches_only_what_it_lists(with_arguments):
    original = policy_of(parse_table_list(TABLE_LIST, "t.toml"))
    if with_arguments:  # their rule takes in every table, but lists none
        arguments = Arguments("t.toml", rule={"severity": "warn"})
        original = arguments.policy(lambda: "p", lambda path, listed=original: listed)
    restored = handed_over(original)
    names = ("d.orders", "d.events_*", "d.events_summary", "d.other", "d2.orders")
    watched = [name for name in names if not restored.excludes(TableRef.parse(name, "p"))]
    assert watched == ["d.orders", "d.events_*"]
    assert restored.skips_dataset("p", "d2") and not restored.skips_dataset("p", "d")
