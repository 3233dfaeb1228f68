"""Which tables are built from which."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from airflow_bqmeta.model.names import TableRef

Inputs = Mapping[TableRef, Iterable[TableRef]]  # what each table or view is built from
Users = Mapping[TableRef, Sequence[TableRef]]  # the other way round


def built_from(graphs: Iterable[Inputs]) -> Users:
    """A dataset stands for its tables too, since it can be gone as a whole."""
    users: dict[TableRef, list[TableRef]] = defaultdict(list)
    for graph in graphs:
        for table, inputs in graph.items():
            for source in inputs:
                users[source].append(table)
                users[source._replace(table="*")].append(table)
    return users
