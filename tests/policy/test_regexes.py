import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.policy.patterns import FEW, Pattern, PatternIndex
from airflow_bqmeta.policy.regexes import Regex
from airflow_bqmeta.policy.yaml_file import parse_policy

PARTS = ["a", "é", "_", r"\w", r"\W", r"[\w-]", r"\d", "[^a]", r"\u00e9", r"\\w", "(a|_1)", "."]
REGEXES = st.lists(
    st.tuples(st.sampled_from(PARTS), st.sampled_from(["", "+", "*", "{,2}", "{2}"])).map("".join),
    min_size=1,
    max_size=3,
).map("".join)


@given(REGEXES, st.lists(st.text("aé_1-w\\", max_size=4), min_size=10, max_size=20))
def test_a_regex_means_what_it_means_in_python(text, names):
    for name in names:
        assert Regex(text).matches(name) == bool(re.fullmatch(text, name))


def test_a_regex_with_many_alternatives_is_taken():
    pattern = Pattern(rf"re:d\.({'|'.join(letter + r'_[0-9]{8}' for letter in 'abcdef')})")
    assert pattern.matches(TableRef("p", "d", "f_20260101"))


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (r"raw\.(?!tmp).*", "exclude"),
        (r"raw\..*(?<!_bak)", "exclude"),
        (r"d\.(a)_\1", "List the alternatives"),
        (r"d\.(?>a+)b", "plain group"),
        (f"({'a' * 500}){{99999}}", "may count to 1,000"),
        (f"({'a' * 500}){{999}}", "Split it"),
    ],
    ids=lambda value: value[:20],
)
def test_a_regex_that_re2_cannot_take_is_refused_with_a_way_to_rewrite_it(text, advice):
    with pytest.raises(InputError, match=advice):
        Pattern(f"re:{text}")


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (
            "exclude:\n" + "".join(f"- 're:d{n}(abcdefghij){{999}}'\n" for n in range(200)),
            "together",
        ),
        (f"name: &a {'x' * 900_000}\nexclude: [{'*a,' * 20_000}]", "aliases expanded"),
    ],
    ids=["regexes", "aliases"],
)
def test_many_large_values_are_refused(text, limit):
    with pytest.raises(InputError, match=limit):
        parse_policy(f"projects: [p]\n{text}", "bqmeta.yaml")


TABLES = ["t", "t1", "e_*", "e_20260101", "l_YYYY_MM_DD", "l_2026_01_01"]
PATTERNS = [
    f"{place}.{table}"
    for place in ("d", "p.d", "q.d", "*", "d?", "[de]")
    for table in (*TABLES, "*", "t?", "[!e]*", "e_2026*")
] + [r"re:d\.t\d", r"re:p\..*", r"re:.*\.e_\d+"]


@given(st.lists(st.sampled_from(PATTERNS), min_size=FEW + 1, max_size=60))
def test_the_index_misses_no_pattern_that_matches(texts):
    patterns = [*map(Pattern, texts)]
    index = PatternIndex((pattern, place) for place, pattern in enumerate(patterns))
    for ref in (TableRef("p", dataset, table) for dataset in ("d", "d1", "e") for table in TABLES):
        found = [place for place in index.candidates(ref) if patterns[place].matches(ref)]
        assert found == [place for place, pattern in enumerate(patterns) if pattern.matches(ref)]
