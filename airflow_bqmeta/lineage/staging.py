"""Gives each job to the table that it was for, with the inputs behind its temporary tables."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import timedelta
from functools import cache

from airflow_bqmeta.model.job_log import RETIRED_SECONDS
from airflow_bqmeta.model.jobs import Job, JobKind, looks_temporary
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.model.working_tables import real_table

_STAGED_FOR = timedelta(seconds=RETIRED_SECONDS)


def without_staging(
    jobs: Iterable[Job],
    is_temporary: Callable[[TableRef], bool],
    name_of: Callable[[TableRef], TableRef],
) -> Iterator[Job]:
    """`jobs` are oldest first. BigQuery names the tables behind a view itself."""
    passes_on = cache(is_temporary)
    is_staging = cache(lambda ref: passes_on(ref) and looks_temporary(ref))
    named = cache(lambda ref: name_of(_without_year(ref)))
    fills: dict[TableRef, Job] = {}
    for job in jobs:
        if not (table := job.table):
            yield job
            continue
        sources, started = set[TableRef](), job.started
        # dbt can finish with a copy, whose source the view omits.
        copied = [table._replace(table=f"{table.table}__dbt_tmp")] * (job.kind is JobKind.COPY)
        for source in (*job.sources, *copied):
            fill = fills.get(source)
            if fill and source != table and job.started - fill.last_active <= _STAGED_FOR:
                sources.update(fill.sources)
                started = min(started, fill.started) if fill.sources else started
            if source not in copied and not is_staging(source):
                sources.add(named(source))
        own = named((real_table(table) or table) if job.error else table)
        whole = replace(job, table=own, sources=tuple(sorted(sources - {own})), started=started)
        if job.succeeded and job.kind not in (JobKind.READ, JobKind.DROP) and passes_on(table):
            earlier = fills.get(table) if not job.replaces else None
            more = {*whole.sources, *(earlier.sources if earlier else ())}
            fills[table] = replace(whole, sources=tuple(more))
        # A person's own table may have any name.
        is_own = job.is_by_person and not job.invocation and not table.dataset.startswith("_")
        if is_own or not is_staging(own if job.error else table):
            yield whole


def _without_year(ref: TableRef) -> TableRef:
    """A wildcard query on `events_2026*` reads the family `events_*`."""
    return ref._replace(table=re.sub(r"(?<=\D)(?:19|20?)\d{0,6}\*$", "*", ref.table))
