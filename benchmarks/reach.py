"""The CPU time of every table's reach and recent changes, with 3,000 tables and 2,000 built."""

import random
import time
from datetime import UTC, datetime, timedelta

import numpy as np

from airflow_bqmeta.lineage.reach import Graph
from airflow_bqmeta.model.changes import ChangeLog
from airflow_bqmeta.model.history import TableHistory
from airflow_bqmeta.model.job_log import JobLog, Span, lineage_of
from airflow_bqmeta.model.jobs import Job, JobKind
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.table_jobs import NO_JOBS
from airflow_bqmeta.policy.document import read_policy
from airflow_bqmeta.policy.scope import Scope
from airflow_bqmeta.report.changes import MOST_RECENT, changes_json
from airflow_bqmeta.report.lineage import lineage_of as describe

TABLES, LOADED, DAYS, READERS = 3_000, 1_000, 30, 200
NOW = datetime(2026, 6, 10, tzinfo=UTC)
END = int(NOW.timestamp())
REFS = [TableRef("p", f"d{n // 100}", f"t{n}") for n in range(TABLES)]
CHANCE = random.Random(1)
SHAPES = {
    "three inputs each": lambda n: CHANCE.sample(range(n), 3),
    "one chain": lambda n: [n - 1],
    "full of cycles": lambda n: CHANCE.sample(range(TABLES), 3),
}


def jobs_of(inputs_of):
    tables, dbt = {}, "dbt@p.iam.gserviceaccount.com"
    for n, ref in enumerate(REFS):
        sources = tuple(REFS[own] for own in inputs_of(n)) if n >= LOADED else ()
        times = [NOW - timedelta(days=back) for back in range(DAYS)]
        jobs = [Job("w", JobKind.QUERY, at, at, ref, sources=sources, user=dbt) for at in times]
        jobs.append(Job("r", JobKind.READ, NOW, NOW, ref, user=f"{n % READERS}@example.com"))
        tables[ref] = NO_JOBS.with_jobs(jobs, END)
    return JobLog(tables, {("p", "US"): Span(0, END)}, lineage_of(tables))


def main():
    scope = Scope(read_policy({"projects": ["p"], "exclude": ["*.t1?"]}))
    for shape, inputs_of in SHAPES.items():
        graph, began = Graph(scope, {}, jobs := jobs_of(inputs_of)), time.process_time()
        most = max(graph.reach(ref).table_count for ref in REFS)
        counted = time.process_time()
        for ref in REFS:
            describe(ref, graph, 5)
        print(
            f"{shape}: {counted - began:.2f} s to count (up to {most:,} tables), "
            f"and {time.process_time() - counted:.2f} s more for the page"
        )
    times = END - 86_400 * np.arange(100)[::-1]
    history = TableHistory(np.array([[at, at, 0, n, n, 0, 0] for n, at in enumerate(times)]))
    began = time.process_time()
    for ref in REFS:
        log = ChangeLog(history, jobs.of(ref).writes, ())
        changes_json(log.latest(0, MOST_RECENT), scope.calendar)
    print(f"recent changes for the page: {time.process_time() - began:.2f} s")


if __name__ == "__main__":
    main()
