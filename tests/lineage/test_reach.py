"""A table's reach, over any graph."""

from hypothesis import given
from hypothesis import strategies as st

from airflow_bqmeta.lineage.reach import Graph, Reach
from airflow_bqmeta.model.job_log import JobLog
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.policy.scope import Scope
from tests.builders import policy

NUMBERS = st.integers(0, 11)


def ref(number):
    return TableRef("p", "d", f"t{number}")


def graph_of(edges, gone=(), **keys):
    inputs = {}
    for source, table in edges:
        inputs.setdefault(ref(table), []).append(ref(source))
    return Graph(Scope(policy(**keys)), inputs, JobLog(), {*map(ref, gone)})


@given(st.lists(st.tuples(NUMBERS, NUMBERS), max_size=25))
def test_it_is_what_a_walk_finds_but_for_itself_and_what_is_excluded_or_gone(edges):
    graph = graph_of(edges, gone=[1], exclude=["d.t0"])
    for start in range(12):
        walked = {start}
        for _ in edges:
            walked |= {table for source, table in edges if source in walked}
        wanted = sorted(str(ref(number)) for number in walked - {start, 0, 1})
        assert graph.describe(ref(start))["tables"] == wanted
        assert graph.reach(ref(start)) == Reach(table_count=len(wanted))


def test_a_long_chain_needs_no_recursion():
    graph = graph_of([(number, number + 1) for number in range(3_000)])
    assert [graph.reach(ref(n)).table_count for n in (0, 2_999, 3_000)] == [3_000, 1, 0]


def test_an_exposure_outranks_readers_and_a_reader_outranks_tables():
    assert Reach(1, 0, 0) > Reach(0, 9, 9) > Reach(0, 1, 0) > Reach(0, 0, 99)
