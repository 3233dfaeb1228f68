"""Writes a first policy for a warehouse."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from statistics import median_low
from zoneinfo import ZoneInfo

from airflow_bqmeta.model.shards import GA4_INTRADAY
from airflow_bqmeta.model.snapshots import Family, Snapshot
from airflow_bqmeta.model.time import HOUR, day_number
from airflow_bqmeta.model.wording import by_tool, count
from airflow_bqmeta.model.working_tables import is_working_dataset, working_table
from airflow_bqmeta.policy.policy import Policy

SCHEMA_NAME = "bqmeta.schema.json"  # in this package, and beside a policy that `init` wrote
MOST_FAMILIES = 5
DEADLINE_SLACK = timedelta(hours=2)
_SCRATCH = re.compile(r"(^|_)(tmp|temp|scratch|sandbox|playground|dev|test)(_|\d*$)", re.IGNORECASE)
# The regions that tell their users' time zone and holidays.
_HOMES = {
    "asia-northeast1": ("Asia/Tokyo", "JP"),
    "asia-northeast2": ("Asia/Tokyo", "JP"),
    "asia-northeast3": ("Asia/Seoul", "KR"),
    "asia-east1": ("Asia/Taipei", "TW"),
    "asia-east2": ("Asia/Hong_Kong", "HK"),
    "asia-south1": ("Asia/Kolkata", "IN"),
    "asia-southeast1": ("Asia/Singapore", "SG"),
    "asia-southeast2": ("Asia/Jakarta", "ID"),
    "australia-southeast1": ("Australia/Sydney", "AU"),
    "europe-west2": ("Europe/London", "GB"),
    "europe-west3": ("Europe/Berlin", "DE"),
    "europe-west6": ("Europe/Zurich", "CH"),
    "europe-west9": ("Europe/Paris", "FR"),
    "southamerica-east1": ("America/Sao_Paulo", "BR"),
}


def starter_policy(
    policy: Policy, snapshots: Sequence[Snapshot], own_zone: str, manifest: str | None
) -> str:
    """`own_zone` is this computer's, which is preferred unless it is just UTC."""
    named = {snapshot.dataset for snapshot in snapshots if _SCRATCH.search(snapshot.dataset)}
    scratch = sorted(dataset for dataset in named if not is_working_dataset(dataset))
    watched = [snapshot for snapshot in snapshots if snapshot.dataset not in scratch]
    working = Counter(
        found.tool
        for snapshot in watched
        for _, state in snapshot.live()
        if (found := working_table(snapshot.ref._replace(table=state.table_id), snapshot.tables))
    )
    tables = sum(snapshot.table_count for snapshot in watched) - working.total()
    zone, zone_lines = _zone(watched, own_zone)
    lines = [
        f"# yaml-language-server: $schema={SCHEMA_NAME}",
        "# With the line above, an editor can complete and check the keys.",
        "",
        f"# Watches every table, new ones too: now {count(tables, 'table')} in "
        f"{count(len(watched), 'dataset')}.",
        "# What is normal for each is learned, so no rule is needed.",
        f"projects: {json.dumps(policy.projects)}",
        f"history: {policy.history.project}.{policy.history.dataset}  # holds the snapshots",
        f"name: {policy.name}  # incidents and mutes are kept under it; give each policy its own",
        *zone_lines,
        "",
    ]
    if manifest:
        lines += ["# Uncomment to use dbt's source freshness, owners, lineage and exposures."]
        lines += [f"# dbt: {json.dumps(manifest, ensure_ascii=False)}", ""]
    if working:
        lines += [f"# Skipped, since tools make them for their own use: {by_tool(working)}."]
        lines += ["# working_tables: watch  # uncomment to watch them too", ""]
    if scratch:
        lines += ["exclude:  # never checked, since their names look like scratch space"]
        lines += [f'  - "{dataset}.*"' for dataset in scratch]
    else:
        lines += ['# exclude: ["tmp_*.*", "*.*_backup"]  # these tables are never checked']
    lines += ["", "# Uncomment a rule to set a deadline in place of the learned one.", "rules:"]
    return "\n".join([*lines, *_example_rules(watched, zone), ""])


def _zone(snapshots: Sequence[Snapshot], own_zone: str) -> tuple[ZoneInfo, list[str]]:
    regions = Counter((snapshot.location or "").lower() for snapshot in snapshots)
    region = next((region for region, _ in regions.most_common() if region in _HOMES), None)
    if "/" in own_zone and not own_zone.startswith("Etc/"):
        zone, why = own_zone, "this computer's"
    elif region:
        zone, why = _HOMES[region][0], f"guessed from the region {region}"
    else:
        zone, why = "UTC", "change it to your team's"
    country = dict(_HOMES.values()).get(zone)
    holidays = f"holidays: {country}" if country else "# holidays: US"
    return ZoneInfo(zone), [
        f"timezone: {zone}  # {why}; days and deadlines are read in it",
        f"{holidays}  # public holidays, on which loads may differ",
    ]


def _example_rules(snapshots: Sequence[Snapshot], zone: ZoneInfo) -> list[str]:
    families = [
        (f"{snapshot.dataset}.{name}", family)
        for snapshot in snapshots
        for name, family in snapshot.families.items()
        if family.shard_count > 1 and name.endswith("*") and name != GA4_INTRADAY
    ]
    families.sort(key=lambda pair: (pair[1].newest_number, pair[1].rows), reverse=True)
    lines = []
    for name, family in families[:MOST_FAMILIES]:
        shards = count(family.shard_count, "shard")
        lines += [
            f"  # - tables: {json.dumps(name, ensure_ascii=False)}  # a family of {shards}",
            f"  #   freshness: {_usual_deadline(family, zone)}  # that day's shard is due by then",
        ]
    if len(families) > MOST_FAMILIES:
        lines += [f"  # # Other shard families, watched likewise: {len(families) - MOST_FAMILIES}"]
    largest = max(snapshots, key=lambda snapshot: len(snapshot.tables), default=None)
    return [
        *lines,
        f'  # - tables: "{largest.dataset if largest else "raw"}.*"  # each table of a dataset',
        '  #   freshness: {by: "09:00", days: business}  # is loaded by 09:00 on each working day',
    ]


def _usual_deadline(family: Family, zone: ZoneInfo) -> str:
    lags = []
    for day, shard in family.shards.items():
        made = shard.created.astimezone(zone)
        lags.append(timedelta(days=day_number(made) - day, hours=made.hour + 1))
    lag = max(median_low(lags) + DEADLINE_SLACK, timedelta())
    shard_key = {0: "today", 1: "yesterday"}.get(lag.days, min(lag.days, 9999))
    return f'{{by: "{lag.seconds // HOUR:02}:00", shard: {shard_key}}}'
