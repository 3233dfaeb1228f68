"""Twins: tables of one name, in datasets that differ only in a suffix, as `mart_blue` does."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.snapshots import Snapshot

MOST_TWINS = 3  # more are one table for each customer or country
MOST_DATASETS = 30  # of one stem


def alike_datasets(datasets: Iterable[TableRef]) -> Iterator[list[TableRef]]:
    """`mart` goes with `mart_v2`, and also with any other of its own stem."""
    stems: dict[tuple[str, str], list[TableRef]] = defaultdict(list)
    for ref in datasets:
        for stem in {ref.dataset, ref.dataset.rpartition("_")[0]} - {""}:
            stems[ref.project, stem].append(ref)
    return (own for own in stems.values() if 1 < len(own) <= MOST_DATASETS)


def twin_datasets(snapshots: Iterable[Snapshot]) -> dict[TableRef, list[TableRef]]:
    """For each dataset that has twins, the datasets that must be judged with it."""
    by_ref, found = {own.ref: own for own in snapshots}, defaultdict[TableRef, set[TableRef]](set)
    for alike in alike_datasets(by_ref):
        places: dict[str, list[TableRef]] = defaultdict(list)
        for ref in alike:
            for name in by_ref[ref].tables:
                places[name].append(ref)
        for twins in {tuple(own) for own in places.values() if 1 < len(own) <= MOST_TWINS}:
            for ref in twins:
                found[ref].update(twins)
    return {ref: sorted(own) for ref, own in found.items()}
