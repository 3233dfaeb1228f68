"""A table's inputs, writer and reach, as `explain` and its page give them."""

from airflow_bqmeta.lineage.reach import MOST_LISTED, Graph
from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.row_values import EXCLUDED


def lineage_of(ref: TableRef, graph: Graph, most: int = MOST_LISTED) -> Json:
    """With no pipeline, its writer is the person who wrote it last."""
    jobs = graph.jobs.of(ref)
    usual = jobs.usual_writer
    writer = usual or (jobs.written[-1].last if jobs.written else None)
    inputs = (str(own) if graph.scope.may_name(own) else EXCLUDED for own in graph.inputs(ref))
    return {
        "inputs": list(dict.fromkeys(inputs)),
        "writer": writer and {**writer.describe(), "by_hand": not usual},
        "reach": graph.describe(ref, most),
        "has_jobs": graph.jobs.span(ref.project) is not None,
    }
