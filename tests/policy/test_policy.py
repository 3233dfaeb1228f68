from datetime import date, time, timedelta

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.scope import Scope
from airflow_bqmeta.policy.values import parse_duration
from airflow_bqmeta.policy.yaml_file import parse_policy
from tests.builders import policy

ORDERS = TableRef("p", "raw", "orders")


def read(text):
    return parse_policy(text.encode(), "bqmeta.yaml")


def test_unquoted_values_stay_text():
    found = read("projects: [p]\nholidays: NO\nrules:\n- tables: raw.*\n  freshness: {by: 12:00}")
    assert found.settings(ORDERS).freshness.by == time(12)
    assert found.calendar.is_holiday(date(2026, 5, 17))


def test_later_rules_override_key_by_key_and_null_unsets():
    found = policy(
        {"tables": "raw.*", "freshness": {"by": "09:00", "max_age": "26h"}, "severity": "warn"},
        {"tables": "raw.orders", "freshness": {"max_age": None}},
        {"tables": "*.*", "freshness": {"days": "business"}},
    )
    settings = found.settings(ORDERS)
    assert (settings.freshness.by, settings.freshness.max_age) == (time(9), None)
    assert (settings.freshness.days.kind, settings.severity) == ("business", "warn")
    assert found.settings(ORDERS._replace(table="x")).freshness.max_age == timedelta(hours=26)
    assert found.origins(ORDERS)["freshness.max_age"][1].number == 2


def test_a_check_goes_off_and_on_again():
    off = {"tables": "*.*", "growth": "off", "freshness": False}
    found = policy(off, {"tables": "raw.orders", "growth": {"margin": 0.2}, "load": "on"})
    settings = found.settings(ORDERS)
    assert (settings.growth.enabled, settings.growth.uses_band) == (True, True)
    assert (settings.freshness.enabled, settings.load.enabled) == (False, True)
    assert not found.settings(ORDERS._replace(table="x")).growth.enabled


@pytest.mark.parametrize(
    ("text", "line", "fix"),
    [
        ("projects: [p]\ntimezon: UTC", 2, "Did you mean 'timezone'?"),
        ("projects: [p]\ntimezone: Asia/Tokio", 2, "Did you mean 'Asia/Tokyo'?"),
        ("projects: [p]\nholidays: XX", 2, "country code"),
        ("name: x", 1, "projects: [acme-prod]"),
        ("", 1, "projects: [acme-prod]"),
        ("projects: [p]\nprojects: [q]", 2, "given twice"),
        ("projects: [p]\nexclude:\n- *.tmp", 3, "quote a value"),
        ("projects: [p]\nrules:\n- tables: raw", 3, "'dataset.*'"),
        ("projects: [p]\nrules:\n- tables: re:(", 3, "not a valid regex"),
        ("projects: [p]\nrules:\n- growth: off", 3, "tables:"),
        ("projects: [p]\nrules:\n- tables: a.b\n  freshness:\n    max_age: 26", 5, "26h"),
        ("projects: [p]\nrules:\n- tables: a.b\n  freshness:\n    by: 25:00", 5, '"09:00"'),
        ("projects: [p]\nrules:\n- tables: a.b\n  freshness: {days: [mno]}", 4, "'mon'"),
        ("projects: [p]\nrules:\n- tables: a.b\n  growth: {method: bnad}", 4, "'band'"),
        ("projects: [p]\nrules:\n- tables: a.b\n  growth: {margin: -1}", 4, "equal to 0"),
        ("projects: [p]\nrules:\n- tables: a.b\n  channel: #data", 4, '"#name"'),
        ("projects: [p]\nrules:\n- tables: a.b\n  owner: [a, b]", 4, "U012AB3CD"),
    ],
)
def test_an_error_names_the_file_the_line_and_the_fix(text, line, fix):
    with pytest.raises(InputError) as error:
        read(text)
    assert str(error.value).startswith(f"bqmeta.yaml, line {line}: ")
    assert fix in str(error.value)


def test_a_file_saved_on_windows_reads_like_a_clean_one():
    text = "\ufeffprojects: [p]\r\nexclude: [raw.受注*]\r\n"
    for encoding in ("utf-8", "utf-16-le"):
        found = parse_policy(text.encode(encoding), "f")
        assert found.excludes(TableRef("p", "raw", "受注明細"))


def test_anchors_and_merges_work():
    found = read(
        "projects: [p]\nrules:\n- {tables: a.*, freshness: &f {by: 09:00, max_age: 2d}}\n"
        "- {tables: raw.*, freshness: {<<: *f, by: 10:00}}"
    )
    freshness = found.settings(ORDERS).freshness
    assert (freshness.by, freshness.max_age) == (time(10), timedelta(days=2))


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 60))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (LAUGHS, "aliases expanded"),
        ("a: &a [*a]", "aliases expanded"),
        ("a: " + "[" * 30, "nest 20 deep"),
        ("a: " + "[" * 100_000, "nest"),
        ("#" * 1_000_001, "1,000,000 bytes"),
        ("projects: [p]\nrules:\n" + "- {tables: a.b}\n" * 5001, "at most 5000"),
        ("projects: [p]\nexclude: ['re:(a{9999}){9999}']", "may count to 1,000"),
    ],
    ids=["aliases", "cycle", "nesting", "deep nesting", "size", "rules", "regex"],
)
def test_an_oversized_policy_is_refused(text, limit):
    with pytest.raises(InputError, match=limit):
        read(text)


def test_a_regex_that_backtracks_elsewhere_gets_its_answer():
    pattern = Pattern(r"re:d\.(a|aa|a?a)+$")
    assert not pattern.matches(TableRef("p", "d", "a" * 200 + "b"))
    assert pattern.matches(TableRef("p", "d", "a" * 200))


@pytest.mark.parametrize(
    ("pattern", "name", "matches"),
    [
        ("raw.*", "p.raw.orders", True),
        ("raw.*", "p.Raw.orders", False),
        ("q.raw.*", "p.raw.orders", False),
        ("p:raw.orders", "p.raw.orders", True),
        ("example.com:shop.raw.order lines", "example.com:shop.raw.order lines", True),
        ("*.受注-*", "example.com:shop.raw.受注-明細", True),
        (r"re:raw\.(a|b)", "p.raw.a", True),
        (r"re:raw\.(a|b)", "p.raw.ab", False),
        (r"re:p\..*", "p.raw.a", True),
    ],
)
def test_patterns(pattern, name, matches):
    assert Pattern(pattern).matches(TableRef.parse(name)) is matches


@given(st.integers(0, 999), st.integers(0, 59), st.integers(1, 59))
def test_go_durations(hours, minutes, seconds):
    expected = timedelta(hours=hours, minutes=minutes, seconds=seconds)
    assert parse_duration(f"{hours}h{minutes}m{seconds}s") == expected


KEYS = st.sampled_from(
    "tables growth freshness load schema by days shard max_age owner extra country enabled".split()  # noqa: SIM905
)
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | KEYS
VALUES = st.recursive(
    LEAVES, lambda v: st.lists(v, max_size=3) | st.dictionaries(KEYS, v, max_size=3)
)


@st.composite
def sound_policies(draw):
    """A policy's keys, and the settings that they must give ORDERS."""
    hours, minutes = draw(st.integers(1, 999)), draw(st.integers(0, 1439))
    by, days = time(*divmod(minutes, 60)), draw(st.integers(1, 90))
    zone = draw(st.sampled_from(["UTC", "Asia/Tokyo", "America/Lima"]))
    severity, is_excluded = draw(st.sampled_from(["warn", "error"])), draw(st.booleans())
    rule = {
        "tables": draw(st.sampled_from(["*.*", "raw.*", ["a.b", "p.raw.orders"], "re:raw.o.*"])),
        "freshness": {"max_age": f"{hours}h", "by": f"{by:%H:%M}"},
        "growth": {"days": days},
        "severity": severity,
    }
    exclude = ["raw.ord*" if is_excluded else "raw.other"]
    keys = {"projects": ["p"], "timezone": zone, "exclude": exclude, "rules": [rule]}
    return keys, (timedelta(hours=hours), by, days, severity, zone, is_excluded)


def meaning(found):
    settings = found.settings(ORDERS)
    limits = settings.freshness.max_age, settings.freshness.by, settings.growth.days
    return *limits, settings.severity, found.timezone.key, found.excludes(ORDERS)


@given(
    sound_policies(),
    st.dictionaries(KEYS, VALUES, max_size=3),
    st.sampled_from(["holidays", "timezone", "exclude"]),
    VALUES,
)
def test_a_sound_mapping_is_read_and_any_other_is_a_policy_or_a_clear_error(
    sound, rule, key, value
):
    keys, expected = sound
    assert meaning(policy(**keys)) == expected
    for changes in ({"rules": [keys["rules"][0] | rule]}, {key: value}):
        try:
            assert policy(**keys | changes).settings(ORDERS).presence.enabled
        except InputError as error:
            assert str(error).startswith("policy: ")


@given(
    sound_policies(),
    st.booleans(),
    st.binary(max_size=40) | st.text("ab:-[]{}&*!<,#'\"\n \t|>?", max_size=30).map(str.encode),
)
def test_a_sound_file_is_read_and_any_bytes_give_a_clear_error(sound, is_flow, content):
    keys, expected = sound
    assert meaning(read(yaml.safe_dump(keys, default_flow_style=is_flow))) == expected
    with pytest.raises(InputError, match=r"^f, (line|byte) \d+: "):
        parse_policy(content, "f")


def test_a_named_shard_is_looked_for_only_in_the_datasets_that_its_pattern_may_mean():
    names = ["a.x_20260609", "b.y_20260609", "*.z_20260609", "a.plain"]
    scope = Scope(policy(), [*map(Pattern, names)])
    assert scope.shards_named_in("a") == {"x_20260609", "z_20260609"}
