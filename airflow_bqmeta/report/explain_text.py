"""A table's explanation, for a terminal. Its page says the same."""

from collections.abc import Iterator, Sequence
from datetime import date

from rich.console import RenderableType
from rich.text import Text

from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.snapshots import VIEW
from airflow_bqmeta.model.wording import count, listed, size_text
from airflow_bqmeta.report.log_text import changes_section, job_words, who
from airflow_bqmeta.report.sections import full_moment, section
from airflow_bqmeta.report.text import printable

_STYLES = {"fail": "bold red", "unknown": "bold yellow", "warn": "yellow", "ok": "green"}
_NO_JOBS = "No jobs were read, so who writes and who reads it is not known."


def explain_text(table: Json) -> Iterator[RenderableType]:
    """`table` is what `bqmeta explain --format json` prints."""
    yield Text.assemble(printable(table["table"]), "  ", _status(table["status"]))
    if table["last_modified"] and table["status"] != "skipped" and table["type"] != VIEW:
        shards = f" in {count(table['shards'], 'shard')}" if "shards" in table else ""
        size = "size unknown" if table["size_bytes"] is None else size_text(table["size_bytes"])
        held = f"{count(table['rows'], 'row')}{shards}, {size}"
        yield Text(f"{held}, last written {full_moment(table['last_modified'])}")
    yield section("Findings", (row for finding in table["findings"] for row in _finding(finding)))
    for finding in table["findings"]:
        if recovery := finding.get("context", {}).get("recovery"):
            yield Text(
                f"\nThe recovery statement, which works until {full_moment(recovery['until'])}",
                "bold",
            )
            yield printable(f"  {recovery['statement']}")
    growth = table["growth"]
    learned = [("Loads", growth["summary"]), ("Schedule", table["schedule"]["summary"])]
    yield section("How it is judged", learned)
    yield section("Lineage", _lineage(table))
    rules = [(f"{rule['key']}: {rule['value']}", _origin(rule)) for rule in table["rules"]]
    yield section("Rules", rules or [("No rule matches this table, so the defaults apply.",)])
    if table["slices"]:
        marks = {True: Text("failed", _STYLES["fail"]), False: Text()}
        slices = [(one["id"], f"{one['rows']:,}", marks[one["failed"]]) for one in table["slices"]]
        title = "Shards now" if "shards" in table else "Partitions now"
        yield section(title, slices[::-1], ("Id", ">Rows", ""))
    if table["loads"]:
        columns = ("Day", f">{growth['quantity'].capitalize()}", ">Usual", ">No error", "Result")
        yield section("Recent loads", map(_load, reversed(table["loads"])), columns)
    if table["changes"]:
        yield changes_section("Recent changes; `bqmeta log` lists them all", table["changes"])


def _origin(rule: Json) -> str:
    return f"rule {rule['rule']} ({rule['origin']})" if rule["rule"] else f"dbt ({rule['origin']})"


def _finding(finding: Json) -> Iterator[Sequence[str | Text]]:
    warns = finding["status"] == "fail" and finding["severity"] == "warn"
    yield _status("warn" if warns else finding["status"]), finding["check"], finding["message"]
    context = finding.get("context", {})
    if upstream := context.get("upstream"):
        yield "", "", f"Because of {upstream}"
    if job := context.get("job"):
        yield "", "", job_words(job, {"id": "Job", "user": "run by", "dag": "DAG", "task": "task"})


def _lineage(table: Json) -> Iterator[Sequence[str]]:
    reach, writer = table["reach"], table["writer"]
    yield "Inputs", ", ".join(table["inputs"]) or "None is known."
    if writer:
        yield "Writer", ", ".join(filter(None, (who(writer, writer), job_words(writer))))
    else:
        yield "Writer", "No job shows one." if table["has_jobs"] else _NO_JOBS
    kinds = {
        "dbt exposure": (reach["exposure_count"], [own["name"] for own in reach["exposures"]]),
        "reader": (reach["reader_count"], reach["readers"]),
        "table": (reach["table_count"], reach["tables"]),
    }
    lines = [f"{count(n, noun)}: {listed(names, n)}" for noun, (n, names) in kinds.items() if n]
    yield "Reach", "\n".join(lines) or "Nothing is known to depend on it."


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
