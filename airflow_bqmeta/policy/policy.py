"""A policy, and the settings that its rules give each table. `document.read_policy` makes one."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta, tzinfo
from functools import cached_property
from typing import Annotated, Any, NamedTuple
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from airflow_bqmeta.model.calendar import Calendar, DayRange, Days
from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.names import OWN_TABLE, TableRef
from airflow_bqmeta.model.shards import is_family, stem_of
from airflow_bqmeta.model.time import ONE_DAY
from airflow_bqmeta.policy import values
from airflow_bqmeta.policy.dbt.model import Manifest
from airflow_bqmeta.policy.patterns import Pattern, PatternIndex
from airflow_bqmeta.policy.regexes import Regex
from airflow_bqmeta.policy.settings import Clock, Duration, OneOf, Section, Settings, WorkingTables

MAX_RULES = 5_000

Patterns = Annotated[
    tuple[Annotated[Pattern, PlainValidator(values.parse_pattern)], ...],
    BeforeValidator(values.as_list),
]
Project = Annotated[str, PlainValidator(values.parse_project)]


class Holidays(Section):
    extra: Annotated[
        tuple[Annotated[DayRange, PlainValidator(values.parse_day_range)], ...],
        BeforeValidator(values.as_list),
    ] = ()
    """More days off, such as `2026-08-14` or `"12-29..01-03"`. With no year, they come every
    year."""
    country: Annotated[str, PlainValidator(values.parse_country)] | None = None
    """A country such as `JP`, or a part of one such as `US-CA`. It also sets the weekend."""

    @classmethod
    def spell_out(cls, value: Any) -> Any:
        return {"country": value} if isinstance(value, str) else value


class Prices(Section):
    """US dollars per GiB and month of logical storage. The defaults are the US multi-region's."""

    long_term: float = Field(default=0.01, ge=0, allow_inf_nan=False)
    """For tables with no write in 90 days."""
    active: float = Field(default=0.02, ge=0, allow_inf_nan=False)
    """For all other tables."""


class Rule(Settings):
    tables: Patterns = Field(min_length=1)
    """A pattern, or a list of patterns."""

    number: int = Field(default=0, exclude=True)  # from 1; those from dbt come first, below 0
    origin: str = Field(default="", exclude=True)  # such as "bqmeta.yaml, line 12"
    # Its settings as they were written, nulls included, with short forms spelled out.
    written: dict[str, Any] = Field(default={}, exclude=True)

    @model_validator(mode="after")
    def _warns_first(self) -> Rule:
        warn_after, max_age = self.freshness.warn_after, self.freshness.max_age
        if warn_after and max_age and warn_after > max_age:
            raise InputError("`warn_after` is longer than `max_age`, so it would never warn.")
        return self

    @property
    def is_from_dbt(self) -> bool:
        return self.number < 0

    def takes(self, pattern: Pattern, ref: TableRef, shard: str | None) -> bool:
        family = self.family_of(pattern)
        if family and is_family(ref.table) and stem_of(family) != stem_of(ref.table):
            return False
        return pattern.matches(ref, shard)

    def family_of(self, pattern: Pattern) -> str | None:
        """With `shard`, `events_*` means that one family and no other."""
        return None if self.freshness.shard is None else pattern.family

    def full_name(self, pattern: Pattern) -> str | None:
        """The table or family that the pattern names in full, if it does."""
        if self.is_from_dbt and not self.freshness.has_limit:  # a model need not be built yet
            return None
        name = pattern.literal_table or self.family_of(pattern)
        return name if pattern.literal_dataset else None


class Maintenance(Section):
    """A mute that recurs."""

    days: Annotated[Days, PlainValidator(values.parse_days)] = Days()
    """Written like `days` under `freshness`."""
    begins: Clock = Field(default=time(), alias="from")
    """When it begins."""
    until: Annotated[time | None, PlainValidator(values.parse_closing_clock)] = None
    """When it ends, on the same day. The default is `"24:00"`."""
    tables: Patterns = Field(min_length=1)
    """A pattern, or a list of patterns."""

    @model_validator(mode="after")
    def _ends_after_it_begins(self) -> Maintenance:
        if self.until is not None and self.until <= self.begins:
            raise InputError(
                "`until` must be later than `from`. For a window that passes midnight, write two: "
                'one until "24:00", and one from "00:00" on the next day.'
            )
        return self

    def span_on(self, day: date, calendar: Calendar) -> tuple[datetime, datetime]:
        end = calendar.at(day + ONE_DAY) if self.until is None else calendar.at(day, self.until)
        return calendar.at(day, self.begins), end


Match = tuple[Rule, Pattern]


class Listing(NamedTuple):
    """A tblmonit file watches only what it lists, which is more than `exclude` can say."""

    datasets: list[tuple[str, str]]  # each a project, and a regex that is sought in a dataset's id
    rules: int  # how many of the first rules are the file's; they take in its tables


class Policy(Section):
    name: str = Field(default="default", min_length=1, max_length=100)
    """Incidents and mutes are kept under this name. Give each policy its own."""
    timezone: Annotated[tzinfo, PlainValidator(values.parse_zone)] = ZoneInfo("UTC")
    """Every date and time of day is read in this zone: a name, or an offset like `"+05:30"`."""
    holidays: Holidays = Field(default_factory=Holidays)
    """Days on which loads may be smaller or missing. `holidays: JP` gives only the country."""
    history_name: Annotated[str, PlainValidator(values.parse_dataset)] = Field(
        default="bqmeta", alias="history"
    )
    """The dataset for our own tables, which the first run makes. With no project, it is in the
    project that has it already, or else in the first."""
    history_location: str | None = Field(default=None, pattern=r"^[A-Za-z][A-Za-z0-9-]*$")
    """Where that dataset is made. By default, where most of your datasets are."""
    stated_job_project: Project | None = Field(default=None, alias="job_project")
    """The project that runs our jobs, and pays for them. By default, the history's."""
    source: Annotated[str, PlainValidator(OneOf("auto", "api"))] = "auto"
    """`api` reads metadata only through the documented API, with one request for each table."""
    timeout: Duration = timedelta(minutes=15)
    """How long a run may wait for BigQuery. What it has not read by then is `unknown`."""
    trocco: bool = False
    """Also read TROCCO's transfer jobs."""
    lineage: bool | None = None
    """By default, jobs are read where that is allowed. `true` warns where it is not, and `false`
    reads none."""
    dbt: Annotated[
        tuple[Annotated[str, PlainValidator(values.parse_path)], ...],
        BeforeValidator(values.as_list),
    ] = ()
    """The path of a dbt manifest, or a list of paths."""
    working_tables: WorkingTables = "skip"
    """`watch` also judges the tables that tools make for their own use."""
    prices: Prices = Field(default_factory=Prices)
    """Storage prices for `bqmeta cost`, in US dollars per GiB and month."""
    summary_at: Clock = time(9)
    """When the daily message is due."""
    maintenance: tuple[Maintenance, ...] = Field(default=(), max_length=MAX_RULES)
    """Mutes that come back every day, week or month."""
    exclude: Patterns = ()
    """Patterns of tables that are recorded and counted, but never judged or named. A dataset
    that is excluded whole, as by `tmp.*`, is not read."""
    rules: tuple[Rule, ...] = Field(default=(), max_length=MAX_RULES)
    """Settings for some tables. A later rule overrides an earlier one, key by key."""
    projects: Annotated[tuple[Project, ...], BeforeValidator(values.as_list)] = Field(min_length=1)
    """The projects to watch. Every dataset in every location is read."""

    document: dict[str, Any] = Field(default={}, exclude=True)  # all of it, as JSON holds it
    listing: Listing | None = Field(default=None, exclude=True)
    manifests: tuple[Manifest, ...] = Field(default=(), exclude=True)  # once `dbt` has been read
    dbt_rules: tuple[Rule, ...] = Field(default=(), exclude=True)

    @cached_property
    def history(self) -> TableRef:
        """Our own dataset."""
        project, _, dataset = self.history_name.rpartition(".")
        return TableRef(project or self.projects[0], dataset)

    @property
    def job_project(self) -> str:
        return self.stated_job_project or self.history.project

    @cached_property
    def calendar(self) -> Calendar:
        if not self.holidays.country:
            return Calendar(self.timezone, extra=self.holidays.extra)
        import holidays

        country, _, subdivision = self.holidays.country.partition("-")
        public = holidays.country_holidays(country, subdiv=subdivision or None)
        return Calendar(self.timezone, public, self.holidays.extra, frozenset(public.weekend))

    @cached_property
    def dbt_tables(self) -> dict[TableRef, bool]:
        """Each table that a manifest names, and whether it is a model."""
        manifests = self.manifests
        read = [ref for own in manifests for inputs in own.inputs.values() for ref in inputs]
        read += (ref for own in manifests for exposure in own.exposures for ref in exposure.reads)
        return dict.fromkeys(read, False) | {ref: True for own in manifests for ref in own.inputs}

    @cached_property
    def dbt_wildcards(self) -> list[Pattern]:
        """The sources with a limit whose name ends in `*`."""
        limited = (rule for rule in self.dbt_rules if rule.freshness.has_limit)
        return [pattern for rule in limited for pattern in rule.tables if "*" in pattern.table]

    def skips_dataset(self, project: str, dataset: str) -> bool:
        """Those that are excluded whole are not even read."""
        if (project, dataset) not in self._skipped:
            is_listed = self.listing is None or any(
                place == project and regex.matches(dataset, whole=False)
                for place, regex in self._listed_datasets
            )
            excludes = self._excludes.candidates(TableRef(project, dataset))
            is_excluded = any(pattern.takes_whole(project, dataset) for pattern in excludes)
            self._skipped[project, dataset] = is_excluded or not is_listed
        return self._skipped[project, dataset]

    def is_own(self, ref: TableRef) -> bool:
        """Other tables in the history's dataset are watched like any."""
        return ref[:2] == self.history[:2] and bool(OWN_TABLE.fullmatch(ref.table))

    def is_foreign(self, ref: TableRef) -> bool:
        return ref.project not in self.projects and not self.is_own(ref)

    def excludes(self, ref: TableRef, shard: str | None = None) -> bool:
        """Here and below, `shard` is a family's newest. A glob that matches it takes the family."""
        if self.skips_dataset(ref.project, ref.dataset) or self.is_own(ref):
            return True
        excludes = self._excludes.candidates(ref, shard)
        if excludes and any(pattern.matches(ref, shard) for pattern in excludes):
            return True
        # In a tblmonit file, `events_*` stands for shards, and not for a plain `events_summary`.
        return self.listing is not None and not any(
            is_family(ref.table) or not rule.family_of(pattern)
            for rule, pattern in self.matches(ref, shard)
            if rule.number <= self.listing.rules
        )

    def matches(self, ref: TableRef, shard: str | None = None) -> list[Match]:
        """The rules that take this table in, in order, each with the pattern that did."""
        return [m for m in self._matches.candidates(ref, shard) if m[0].takes(m[1], ref, shard)]

    def settings(self, ref: TableRef, shard: str | None = None) -> Settings:
        return self.merge(self.matches(ref, shard))

    def merge(self, matches: list[Match]) -> Settings:
        """A later rule overrides an earlier one, key by key."""
        numbers = tuple(rule.number for rule, _ in matches)
        if numbers not in self._merged:
            merged: dict[str, Any] = {}
            for rule, _ in matches:
                for key, value in rule.written.items():
                    adds_to_earlier = isinstance(value, dict) and value.get("enabled", True)
                    merged[key] = (merged.get(key) or {}) | value if adds_to_earlier else value
            self._merged[numbers] = Settings.model_validate(merged)
        return self._merged[numbers]

    def origins(self, ref: TableRef, shard: str | None = None) -> dict[str, tuple[Any, Rule]]:
        """Each key that rules set for a table (`freshness.by`), with its value and last rule."""
        found: dict[str, tuple[Any, Rule]] = {}
        for rule, _ in self.matches(ref, shard):
            for key, value in rule.written.items():
                if not isinstance(value, dict) or not value.get("enabled", True):
                    found = {k: v for k, v in found.items() if k.partition(".")[0] != key}
                if not isinstance(value, dict):
                    found[key] = value, rule
                elif value.keys() <= {"enabled"}:
                    found[key] = "on" if value.get("enabled", True) else "off", rule
                else:
                    found.pop(key, None)
                    found |= {f"{key}.{k}": (v, rule) for k, v in value.items() if k != "enabled"}
        return found

    def patterns(self) -> Iterator[Match]:
        rules = (*self.dbt_rules, *self.rules)
        return ((rule, pattern) for rule in rules for pattern in rule.tables)

    def places_of(self, pattern: Pattern, table: str) -> list[TableRef]:
        """Where a table that the pattern names in full can lie: once in each project."""
        reached = (p for p in self.projects if pattern.reaches(p, pattern.dataset))
        return [TableRef(project, pattern.dataset, table) for project in reached]

    def due_shard_days(self, now: datetime) -> set[date]:
        """The dates of the shards that `shard` settings may ask about now."""
        by_shard = {r.freshness.due_slice: r.freshness for r in self.rules}
        by_shard.pop(None, None)
        today = self.calendar.day_of(now)
        last_night = self.calendar.at(today) - timedelta(seconds=1)
        days = {today, today - ONE_DAY}
        # Rules combine key by key, so any `days` can meet any `shard`.
        for due_on in {rule.freshness.days for rule in self.rules} if by_shard else ():
            days.add(self.calendar.latest_due_day(last_night, time(), due_on) or today)
        return {settings.shard_for(day) for settings in by_shard.values() for day in days}

    @cached_property
    def _matches(self) -> PatternIndex[Match]:
        return PatternIndex((match[1], match) for match in self.patterns())

    @cached_property
    def _excludes(self) -> PatternIndex[Pattern]:
        return PatternIndex((pattern, pattern) for pattern in self.exclude)

    @cached_property
    def _skipped(self) -> dict[tuple[str, str], bool]:
        return {}

    @cached_property
    def _merged(self) -> dict[tuple[int, ...], Settings]:
        return {}

    @cached_property
    def _listed_datasets(self) -> list[tuple[str, Regex]]:
        listed = self.listing.datasets if self.listing else []
        return [(project, Regex(regex)) for project, regex in listed]
