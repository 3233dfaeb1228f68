"""A table's story and its changes, for a terminal. Its page says the same."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.snapshots import VIEW
from airflow_bqmeta.model.wording import count, listed, size_text
from airflow_bqmeta.report.text import printable

_STYLES = {"fail": "bold red", "unknown": "bold yellow", "warn": "yellow", "ok": "green"}
_JOB_WORDS = {"id": "job", "dag": "DAG", "task": "task", "invocation": "dbt invocation"}
_NO_JOBS = "No jobs were read, so who writes and who reads it is not known."


def section(
    heading: str, rows: Iterable[Sequence[str | Text]], columns: Sequence[str] = ()
) -> RenderableType:
    """A column whose name starts with `>` holds numbers."""
    table = Table(box=None, show_header=bool(columns), header_style="dim", padding=(0, 0, 0, 2))
    for name in columns:
        justify = "right" if name.startswith(">") else "left"
        table.add_column(name.lstrip(">"), justify=justify, overflow="fold")  # type: ignore[arg-type]
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else printable(cell) for cell in row))
    return Padding(Group(Text(heading, "bold"), table), (1, 0, 0, 0), expand=False)


def explanation(story: Json) -> Iterator[RenderableType]:
    """`story` is what `bqmeta explain --format json` prints."""
    yield Text.assemble(printable(story["table"]), "  ", _status(story["status"]))
    if story["last_modified"] and story["status"] != "skipped" and story["type"] != VIEW:
        shards = f" in {count(story['shards'], 'shard')}" if "shards" in story else ""
        size = "size unknown" if story["size_bytes"] is None else size_text(story["size_bytes"])
        held = f"{count(story['rows'], 'row')}{shards}, {size}"
        yield Text(f"{held}, last written {_moment(story['last_modified'])}")
    yield section("Findings", (row for finding in story["findings"] for row in _finding(finding)))
    for finding in story["findings"]:
        if recovery := finding.get("context", {}).get("recovery"):
            yield Text(
                f"\nThe recovery statement, which works until {_moment(recovery['until'])}", "bold"
            )
            yield printable(f"  {recovery['statement']}")
    growth = story["growth"]
    learned = [("Loads", growth["summary"]), ("Schedule", story["schedule"]["summary"])]
    yield section("How it is judged", learned)
    yield section("Lineage", _lineage(story))
    rules = [(f"{rule['key']}: {rule['value']}", _origin(rule)) for rule in story["rules"]]
    yield section("Rules", rules or [("No rule matches this table, so the defaults apply.",)])
    if story["slices"]:
        marks = {True: Text("failed", _STYLES["fail"]), False: Text()}
        slices = [(one["id"], f"{one['rows']:,}", marks[one["failed"]]) for one in story["slices"]]
        title = "Shards now" if "shards" in story else "Partitions now"
        yield section(title, slices[::-1], ("Id", ">Rows", ""))
    if story["loads"]:
        columns = ("Day", f">{growth['quantity'].capitalize()}", ">Usual", ">No error", "Result")
        yield section("Recent loads", map(_load, reversed(story["loads"])), columns)
    if story["changes"]:
        yield _changes("Recent changes; `bqmeta log` lists them all", story["changes"])


def _origin(rule: Json) -> str:
    return f"rule {rule['rule']} ({rule['origin']})" if rule["rule"] else f"dbt ({rule['origin']})"


def _finding(finding: Json) -> Iterator[Sequence[str | Text]]:
    warns = finding["status"] == "fail" and finding["severity"] == "warn"
    yield _status("warn" if warns else finding["status"]), finding["check"], finding["message"]
    context = finding.get("context", {})
    if upstream := context.get("upstream"):
        yield "", "", f"Because of {upstream}"
    if job := context.get("job"):
        yield "", "", _job(job, {"id": "Job", "user": "run by", "dag": "DAG", "task": "task"})


def _lineage(story: Json) -> Iterator[Sequence[str]]:
    reach, writer = story["reach"], story["writer"]
    yield "Inputs", ", ".join(story["inputs"]) or "None is known."
    if writer:
        yield "Writer", ", ".join(filter(None, (_who(writer, writer), _job(writer))))
    else:
        yield "Writer", "No job shows one." if story["has_jobs"] else _NO_JOBS
    kinds = {
        "dbt exposure": (reach["exposure_count"], [own["name"] for own in reach["exposures"]]),
        "reader": (reach["reader_count"], reach["readers"]),
        "table": (reach["table_count"], reach["tables"]),
    }
    lines = [f"{count(n, noun)}: {listed(names, n)}" for noun, (n, names) in kinds.items() if n]
    yield "Reach", "\n".join(lines) or "Nothing is known to depend on it."


def log_text(log: Json) -> Iterator[RenderableType]:
    """`log` is what `bqmeta log --format json` prints."""
    changes = log["changes"]
    heading = f"{count(len(changes), 'change') if changes else 'no change'} since"
    yield printable(f"{log['table']}: {heading} {_moment(log['since'])}")
    if changes:
        yield _changes("Newest first", changes)
        if not log["has_jobs"]:
            yield Text("\nNo jobs were read, so who made these changes is not known.", "dim")


def _changes(heading: str, changes: Sequence[Json]) -> RenderableType:
    """A column that no change fills is left out."""
    columns = ("When", "Change", ">Rows before", ">After", ">Added", "Columns", "Who", "Job")
    rows = [dict(zip(columns, _change(change), strict=True)) for change in changes]
    filled = [name for name in columns if any(row[name] for row in rows)]
    return section(heading, ([row[name] for name in filled] for row in rows), filled)


def _change(change: Json) -> Sequence[str]:
    before, after, added = (change[f"rows_{key}"] for key in ("before", "after", "added"))
    job = change["job"] or {}
    return (
        ("" if change["is_exact"] else "by ") + _moment(change["at"]),
        change["change"] + " (inferred)" * change["inferred"],
        "" if before is None else f"{before:,}",
        "" if after is None else f"{after:,}",
        "" if added is None else f"{added:+,}" if added else "0",
        listed([*map(_column, change["columns"])]),
        _who(job, change),
        _job(job),
    )


def _column(column: Json) -> str:
    name, before, after = column["name"], column["before"], column["after"]
    if before and after:
        return f"{name} from {before} to {after}".replace(" NULLABLE", "")
    return f"{name} {'added' if after else 'dropped'}"


def _who(job: Json, marks: Json) -> str:
    return f"{job.get('user', '')}{' (by hand)' * marks['by_hand']}"


def _job(job: Json, words: Json = _JOB_WORDS) -> str:
    return ", ".join(f"{word} {job[key]}" for key, word in words.items() if job.get(key))


def _load(load: Json) -> Sequence[str | Text]:
    day, judged = date.fromisoformat(load["day"]), load["low"] is not None
    is_inside = judged and load["warn_low"] <= load["value"] <= load["warn_high"]
    result = Text("in range" if is_inside else "passed" if judged else "not judged")
    note = f": {load['note']}" if load["note"] else ""
    if load["failed"]:
        result = _status("warn") if load["warned"] else Text("failed", _STYLES["fail"])
    return (
        f"{day:%a} {day.day} {day:%b}",
        f"{load['value']:,}",
        f"{load['warn_low']:,} to {load['warn_high']:,}" if judged else "-",
        f"{load['low']:,} to {load['high']:,}" if judged else "-",
        result + " (inferred)" * load["inferred"] + printable(note),
    )


def _status(status: str) -> Text:
    return Text(status, _STYLES.get(status, "dim"))


def _moment(iso: str) -> str:
    at = datetime.fromisoformat(iso)
    return f"{at:%a} {at.day} {at:%b %Y %H:%M}"
