"""The tables that are not protected, as `doctor` and the health page list them."""

from collections.abc import Iterable

from airflow_bqmeta.checks.protection import Unprotected
from airflow_bqmeta.lineage.reach import Graph
from airflow_bqmeta.model.json_types import Json


def by_reach(tables: Iterable[Unprotected], graph: Graph) -> list[Json]:
    """The greatest reach first."""
    in_order = sorted(sorted(tables), key=lambda table: graph.reach(table.ref), reverse=True)
    return [
        {"table": str(ref), "checks": reasons, "reach": graph.reach(ref)._asdict(), "rule": rule}
        for ref, reasons, rule in in_order
    ]
