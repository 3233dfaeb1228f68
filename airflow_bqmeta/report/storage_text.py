"""The storage estimate for a terminal. The storage page says the same."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from airflow_bqmeta.model.json_types import Json
from airflow_bqmeta.model.wording import count, size_change, size_text
from airflow_bqmeta.report.sections import section

MOST_ROWS = 10
_UNSEEN_READS = "Exports, copies, the Storage Read API and queries in other projects do not show."


def storage_text(storage: Json) -> Iterator[RenderableType]:
    if storage["bytes"] is None:
        yield Text("Size unknown: this history has no `size_bytes`.", "bold")
    else:
        yield from _sizes(storage)
    if months := storage["rows_loaded"]:
        loaded = (
            (m["month"], f"{m['rows']:,}", "all" if m["whole"] else str(m["days"])) for m in months
        )
        yield section("Rows loaded per month", loaded, ("Month", ">Rows", ">Days seen"))
    if storage["forecast"]:
        yield _forecast(storage)
        yield Text(f"  {storage['forecast_basis']}", "dim")
    if storage["notes"]:
        yield Text("\n".join(["", *storage["notes"]]))
    yield Text(f"\n{storage['basis']}", "dim")


def _sizes(storage: Json) -> Iterator[RenderableType]:
    yield Text(
        f"{size_text(storage['bytes'])} of logical storage on {storage['last_day']}, "
        f"{size_text(storage['long_term_bytes'])} of it long-term: "
        f"{_dollars(storage['usd_a_month'])} a month",
        "bold",
    )
    days = storage["growth_days"]
    growth = f">In {count(days, 'day')}" if days else ">Growth"
    datasets = storage["datasets"]
    shown = f" (the largest {MOST_ROWS} of {len(datasets):,})" if len(datasets) > MOST_ROWS else ""
    rows: Iterable[Sequence[str]] = (
        (d["dataset"], size_text(d["long_term_bytes"]), size_change(d["growth_bytes"]), *_cost(d))
        for d in datasets[:MOST_ROWS]
    )
    yield section(f"Datasets{shown}", rows, ("Dataset", ">Long-term", growth, ">Size", ">A month"))
    if largest := storage["largest_tables"][:MOST_ROWS]:
        sized = ((t["table"], *_cost(t)) for t in largest)
        yield section("Largest tables", sized, ("Table", ">Size", ">A month"))
    if growers := storage["fastest_growers"][:MOST_ROWS]:
        rows = ((t["table"], size_change(t["growth_bytes"]), *_cost(t)) for t in growers)
        yield section("Fastest growers", rows, ("Table", growth, ">Size", ">A month"))
    if idle := storage["idle_tables"][:MOST_ROWS]:
        rows = ((t["table"], t["last_modified"][:10], *_cost(t)) for t in idle)
        columns = ("Table", "Last written", ">Size", ">A month")
        yield section("Large, and unwritten for 90 days", rows, columns)
    if unqueried := storage["unqueried_tables"][:MOST_ROWS]:
        sized = ((t["table"], *_cost(t)) for t in unqueried)
        heading = "Large, with no query in these projects in 30 days"
        yield section(heading, sized, ("Table", ">Size", ">A month"))
        projects = ", ".join(storage["query_projects"])
        yield Text(f"  The queries of {projects} are known. {_UNSEEN_READS}", "dim")


def _forecast(storage: Json) -> RenderableType:
    rows = (
        (
            f"{f['months']} months",
            *_ranged(f["bytes"], size_text),
            *_ranged(f["usd_a_month"], _dollars),
        )
        for f in storage["forecast"]
    )
    return section("Forecast", rows, ("In", ">Size", ">Range", ">A month", ">Range"))


def _ranged(cases: Json, spell: Callable[[float], str]) -> tuple[str, str]:
    return spell(cases["likely"]), f"{spell(cases['low'])} to {spell(cases['high'])}"


def _cost(entry: Json) -> tuple[str, str]:
    return size_text(entry["bytes"]), _dollars(entry["usd_a_month"])


def _dollars(amount: float) -> str:
    return "<$0.01" if 0 < amount < 0.005 else f"${amount:,.{0 if amount >= 100 else 2}f}"
