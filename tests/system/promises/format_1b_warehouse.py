"""The warehouse whose history is in `format_1b`. A run followed each day's loads."""

from datetime import UTC, datetime, timedelta

DAYS = 4
DAY = timedelta(days=1)
FIRST = datetime(2026, 6, 1, 6, tzinfo=UTC)
OLD = FIRST - 30 * DAY


def run_time(day):
    return FIRST + day * DAY + timedelta(hours=3)


def load(scene, day):
    """On the last day, a table, a partition and a shard of each family are damaged."""
    now, is_last = FIRST + day * DAY, day == DAYS - 1
    dates = [FIRST + n * DAY for n in range(-8, day + 1)]
    scene.table("p.raw.orders", 1000 + 100 * day, now, OLD, schema={"id": "INT64"})
    sizes = {at: 30 if is_last and at == FIRST else 500 for at in dates}
    written = {at: at if rows == 500 else now for at, rows in sizes.items()}
    parts = [{"id": f"{at:%Y%m%d}", "rows": sizes[at], "modified": written[at]} for at in dates]
    scene.table("p.raw.clicks", sum(sizes.values()), now, OLD, partitions=parts)
    for at in dates:
        for name in (f"events_{at:%Y%m%d}", f"access_{at:%Y_%m_%d}"):
            scene.table(f"p.raw.{name}", sizes[at], written[at], at, schema={"id": "INT64"})
    if day == 0:
        scene.table("p.raw.refunds", 7, OLD, OLD)
        scene.table("p.raw.recent", 0, OLD, OLD, type="VIEW", sql="SELECT id FROM `p.raw.orders`")
    if is_last:
        scene.drop("p.raw.refunds")
