"""A table's changes, for a terminal. Its page says the same."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.wording import count, listed
from airflow_bqmeta.report.sections import full_moment, section
from airflow_bqmeta.report.text import printable

_JOB_WORDS = {"id": "job", "dag": "DAG", "task": "task", "invocation": "dbt invocation"}


def log_text(log: Json) -> Iterator[RenderableType]:
    """`log` is what `bqmeta log --format json` prints."""
    changes = log["changes"]
    heading = f"{count(len(changes), 'change') if changes else 'no change'} since"
    yield printable(f"{log['table']}: {heading} {full_moment(log['since'])}")
    if changes:
        yield changes_section("Newest first", changes)
        if not log["has_jobs"]:
            yield Text("\nNo jobs were read, so who made these changes is not known.", "dim")


def changes_section(heading: str, changes: Sequence[Json]) -> RenderableType:
    """A column that no change fills is left out."""
    columns = ("When", "Change", ">Rows before", ">After", ">Added", "Columns", "Who", "Job")
    rows = [dict(zip(columns, _change(change), strict=True)) for change in changes]
    filled = [name for name in columns if any(row[name] for row in rows)]
    return section(heading, ([row[name] for name in filled] for row in rows), filled)


def _change(change: Json) -> Sequence[str]:
    before, after, added = (change[f"rows_{key}"] for key in ("before", "after", "added"))
    job = change["job"] or {}
    return (
        ("" if change["is_exact"] else "by ") + full_moment(change["at"]),
        change["change"] + " (inferred)" * change["inferred"],
        "" if before is None else f"{before:,}",
        "" if after is None else f"{after:,}",
        "" if added is None else f"{added:+,}" if added else "0",
        listed([*map(_column, change["columns"])]),
        who(job, change),
        job_words(job),
    )


def _column(column: Json) -> str:
    name, before, after = column["name"], column["before"], column["after"]
    if before and after:
        return f"{name} from {before} to {after}".replace(" NULLABLE", "")
    return f"{name} {'added' if after else 'dropped'}"


def who(job: Json, marks: Json) -> str:
    return f"{job.get('user', '')}{' (by hand)' * marks['by_hand']}"


def job_words(job: Json, words: Json = _JOB_WORDS) -> str:
    return ", ".join(f"{word} {job[key]}" for key, word in words.items() if job.get(key))
