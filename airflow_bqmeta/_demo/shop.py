"""A small shop's warehouse: its tables, how each is loaded, and what goes wrong today."""

from dataclasses import dataclass
from datetime import UTC, datetime
from enum import Enum
from typing import Any, Literal

PROJECT = "acme-prod"
ANALYST = "mei@acme.example"
LOCATIONS = {"backoffice": "asia-northeast1"}  # the other datasets are in the US


class PlantedFault(Enum):
    """A description of the fault, and some checks. One of these checks must report it."""

    STALLED = "a stalled load", ("freshness", "growth")
    STARVED = "a mart that is late because its source is", ("freshness", "growth")
    DOUBLED = "a doubled table", ("growth",)
    RAN_TWICE = "a load that ran twice", ("growth",)
    HALF_LOAD = "a half-sized load", ("growth",)
    NO_SHARD = "a missing shard", ("freshness",)
    SHORT_SHARD = "a short shard, in a family first seen today", ("growth",)
    DAMAGED_DAY = "an earlier partition that was rewritten with fewer rows", ("growth",)
    DROPPED = "a dropped table", ("presence",)
    SKIPPED_ROWS = "a load that skipped rows", ("load",)
    LOST_COLUMN = "a dropped column", ("schema",)
    TOO_EARLY = "a mart built before its input arrived", ("inputs",)
    EXPIRING = "a table about to expire", ("expiry",)
    LOSSY_JOIN = "a join that loses rows", ("growth",)
    SCRATCH = "an analyst's scratch table, which pages nobody", ("growth",)

    def __init__(self, words: str, checks: tuple[str, ...]) -> None:
        self.words, self.checks = words, checks


@dataclass(frozen=True)
class ShopTable:
    """`rows` is a day's load, or the size of a table that is replaced. A name that ends in `*`
    gets a shard a day, and a table with `inputs` is built from them by a query."""

    name: str
    loaded_at: str
    rows: int
    fill: Literal["append", "replace", "partition"] = "append"
    days: Literal["all", "business", "mondays"] = "all"
    inputs: tuple[str, ...] = ()
    fault: PlantedFault | None = None

    @property
    def full_name(self) -> str:
        return f"{PROJECT}.{self.name}"

    @property
    def is_family(self) -> bool:
        return self.name.endswith("*")


def _mart(
    name: str, at: str, rows: int, *inputs: str, fault: PlantedFault | None = None
) -> ShopTable:
    return ShopTable(f"mart.{name}", at, rows, "replace", inputs=inputs, fault=fault)


TABLES = (
    ShopTable("raw_app.orders", "05:10", 9_800),
    ShopTable("raw_app.order_items", "05:15", 26_000, fault=PlantedFault.HALF_LOAD),
    ShopTable("raw_app.payments", "04:20", 9_500, fault=PlantedFault.STALLED),
    ShopTable("raw_app.customers", "03:30", 184_000, "replace", fault=PlantedFault.LOST_COLUMN),
    ShopTable("raw_app.products", "03:35", 12_400, "replace", fault=PlantedFault.DOUBLED),
    ShopTable("raw_app.coupons", "03:40", 2_300, "replace", fault=PlantedFault.DROPPED),
    ShopTable("raw_app.reviews", "03:45", 640),
    ShopTable("raw_app.shipments", "04:05", 9_100),
    ShopTable("raw_app.page_views", "04:12", 41_000, "partition", fault=PlantedFault.DAMAGED_DAY),
    ShopTable("raw_app.ledger", "02:10", 8_200, fault=PlantedFault.RAN_TWICE),
    ShopTable("raw_ads.spend", "02:30", 4_200, fault=PlantedFault.SKIPPED_ROWS),
    ShopTable("raw_ads.clicks", "02:45", 58_000),
    ShopTable("analytics_web.events_*", "04:40", 410_000, fault=PlantedFault.NO_SHARD),
    ShopTable("analytics_app.events_*", "04:50", 150_000, fault=PlantedFault.SHORT_SHARD),
    ShopTable(
        "mart.fct_orders",
        "05:50",
        9_800,
        inputs=("raw_app.orders",),
        fault=PlantedFault.LOSSY_JOIN,
    ),
    _mart("daily_sales", "06:00", 1_460, "raw_app.orders"),
    _mart("delivery_times", "06:05", 31_000, "raw_app.orders", "raw_app.shipments"),
    _mart(
        "revenue", "06:10", 8_700, "raw_app.orders", "raw_app.payments", fault=PlantedFault.STARVED
    ),
    _mart("refunds", "06:15", 5_200, "raw_app.payments", fault=PlantedFault.STARVED),
    _mart("finance_kpi", "06:30", 730, "mart.revenue", "mart.refunds", fault=PlantedFault.STARVED),
    _mart("ad_returns", "06:20", 22_000, "raw_ads.clicks", fault=PlantedFault.TOO_EARLY),
    _mart("review_scores", "06:25", 11_900, "raw_app.reviews", fault=PlantedFault.EXPIRING),
    ShopTable("lab.churn_cohort", "10:35", 52_000, "replace", fault=PlantedFault.SCRATCH),
    ShopTable("backoffice.受注明細", "07:30", 1_900, days="business"),
    ShopTable("backoffice.stock", "01:15", 47_000, "replace"),
    ShopTable("backoffice.stores", "01:30", 120, "replace", days="mondays"),
)
VIEWS = ("mart.sales_overview",)
FAULTS = {table.full_name: table.fault for table in TABLES if table.fault}


def table_with(fault: PlantedFault) -> str:
    return next(name for name, planted in FAULTS.items() if planted is fault)


def policy_source(now: datetime) -> dict[str, Any]:
    """The shop's time zone is the one where it is just past noon, so the night's loads are due."""
    hours_east = 12 - now.astimezone(UTC).hour
    return {
        "projects": [PROJECT],
        "timezone": f"Etc/GMT{-hours_east:+d}",  # these names count westward
        "rules": [
            {"tables": "analytics_*.events_*", "freshness": {"by": "09:00", "shard": "yesterday"}},
            {"tables": "raw_ads.*", "load": "on"},
            {"tables": "raw_app.*", "owner": "S012AB3CD"},
        ],
    }
