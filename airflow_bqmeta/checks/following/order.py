"""Orders a run's datasets, so that a built table is judged with its inputs or after them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TypeVar

from airflow_bqmeta.lineage.graph import Inputs
from airflow_bqmeta.model.batches import batches
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.snapshots import Snapshot

T = TypeVar("T")
Needs = Mapping[TableRef, Collection[TableRef]]  # for each dataset, those that it is built from

MOST_WAITING = 10_000  # tables; past this, memory counts for more than following does


def needs_of(graphs: Iterable[Inputs], will_come: Callable[[TableRef], bool]) -> Needs:
    """Directly or through others."""
    direct: dict[tuple[str, ...], set[tuple[str, ...]]] = defaultdict(set)
    for graph in graphs:
        for table, inputs in graph.items():
            direct[table[:2]].update(source[:2] for source in inputs)
    needs = {}
    for dataset in direct:
        found, waiting = set[tuple[str, ...]](), [dataset]
        while waiting:
            new = direct.get(waiting.pop(), set()) - found
            found |= new
            waiting += new
        needs[TableRef(*dataset)] = [*filter(will_come, (TableRef(*place) for place in found))]
    return needs


def batches_after_inputs(
    items: Iterable[T],
    snapshot_of: Callable[[T], Snapshot],
    needs: Callable[[T], Needs],
    state_counts: Callable[[T], list[int]],
) -> Iterator[list[T]]:
    """`needs` is called with the first item, which brings the jobs."""

    def groups() -> Iterator[list[T]]:
        known, arrived = None, set[TableRef]()
        waiting: list[T] = []
        for item in items:
            known = needs(item) if known is None else known
            arrived.add(snapshot_of(item).ref)
            waiting.append(item)
            is_full = sum(snapshot_of(own).table_count for own in waiting) > MOST_WAITING
            ready = [
                is_full or arrived.issuperset(known.get(snapshot_of(w).ref, ())) for w in waiting
            ]
            yield [own for own, is_ready in zip(waiting, ready, strict=True) if is_ready]
            waiting = [own for own, is_ready in zip(waiting, ready, strict=True) if not is_ready]
        yield waiting

    for batch in batches(groups(), lambda group: [n for own in group for n in state_counts(own)]):
        if joined := [item for group in batch for item in group]:
            yield joined
