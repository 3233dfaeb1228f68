"""The tables that are found in a view's SQL."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_bqmeta.lineage.view_sql import tables_read


@pytest.mark.parametrize(
    ("sql", "names"),
    [
        ("SELECT * FROM a.b JOIN `q-1.c.d` USING (x)", "p.a.b q-1.c.d"),
        (
            "SELECT * FROM my-shop-12.d.t UNION ALL SELECT * FROM `p`.`d`.`U`",
            "my-shop-12.d.t p.d.U",
        ),
        ("SELECT * FROM `example.com:shop.d.t`", "example.com:shop.d.t"),
        ("WITH b AS (SELECT * FROM a.b) SELECT * FROM b, UNNEST(b.x)", "p.a.b"),
        ("SELECT * FROM shop.orders o, o.items LEFT JOIN o.tags t ON TRUE", "p.shop.orders"),
        ("SELECT (SELECT 1 FROM o.items) FROM shop.orders o", "p.shop.orders"),
        ("SELECT * FROM a.b, UNNEST(x) e WHERE EXISTS (SELECT 1 FROM e.params)", "p.a.b"),
        ("SELECT * FROM a.b JOIN c.d ON EXISTS (SELECT 1 FROM b.items)", "p.a.b p.c.d"),
        ("SELECT * FROM shop.shop JOIN (SELECT * FROM shop.x) ON TRUE", "p.shop.shop p.shop.x"),
        ("SELECT d.udf(x), 'FROM e.f' FROM d.t -- FROM g.h", "p.d.t"),
        ("SELECT * FROM `p.ga.events_*` WHERE _TABLE_SUFFIX > '2026'", "p.ga.events_*"),
        ("FROM `d.注文 表` |> WHERE x > 1", "p.d.注文 表"),
        ("SELECT * FROM `region-us`.INFORMATION_SCHEMA.JOBS, d.__TABLES__", ""),
    ],
)
def test_tables_are_found(sql, names):
    refs, problem, _ = tables_read(sql, "p")
    assert (" ".join(map(str, refs)), problem) == (names, None)


@pytest.mark.parametrize(
    ("sql", "sure", "guesses"),
    [
        ("FROM my-shop-12.d.t |> SET x = 1, y = a.b |> DROP z", "my-shop-12.d.t", ""),
        ("FROM `p`.`d`.t o, o.items, e.f |> RENAME a AS b", "p.d.t p.e.f", "p.o.items"),
        ("FROM d.t |> SET y = EXTRACT(DAY FROM a.b), z = x IS DISTINCT FROM c.d", "p.d.t", ""),
        ("FROM d.t |> WITH w AS (FROM`e.f`) |> SET a = 1", "p.d.t p.e.f", ""),
        ("FROM d.t |> DROP a |> JOIN (w JOIN g.h USING (i, j.k))", "p.d.t p.g.h", ""),
        ("FROM d.t -- FROM e.f\n|> SET x = 'FROM g.h' |> JOIN UNNEST(a.b)", "p.d.t", ""),
        ("FROM shop.shop, shop.x |> DROP y", "p.shop.shop", "p.shop.x"),
        ("SELECT * FROM [q:d.t], [e.f] GROUP BY a.b, c.d", "p.e.f q.d.t", ""),
    ],
)
def test_syntax_that_the_parser_lacks_is_read_by_its_words(sql, sure, guesses):
    found = tables_read(sql, "p")
    assert " ".join(str(ref) for ref in found.tables if ref not in found.guesses) == sure
    assert (" ".join(map(str, found.guesses)), found.problem) == (guesses, None)


@pytest.mark.parametrize(
    "sql",
    [
        "FROM d.by_day(3) |> SET x = 1",
        "FROM (SELECT 1 x) |> SET x = 2 |> CALL d.widen()",
        "SELECT * FROM ML.PREDICT(MODEL d.m, TABLE d.t)",
        "SELECT * FROM EXTERNAL_QUERY('c', 'SELECT 1')",
        "SELECT 'open",
        f"SELECT {'(' * 3000}1{')' * 3000}",
    ],
    ids=lambda sql: sql[:30],
)
def test_what_cannot_be_followed_has_a_reason(sql):
    refs, problem, _ = tables_read(sql, "p")
    assert not refs and problem


WORDS = "SELECT * FROM a.b `c.d.e` JOIN ON ( ) , UNNEST WITH x AS ' TABLE . -- 1"


@given(st.lists(st.sampled_from(WORDS.split()), min_size=1, max_size=12))
def test_any_text_gives_only_tables_that_it_names(words):
    refs, *_ = tables_read(" ".join(words), "p")
    assert all(ref.table in "".join(words).replace("`", "") for ref in refs)
