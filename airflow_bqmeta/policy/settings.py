"""What rules can set for a table, and what holds where none does."""

from datetime import date, time, timedelta
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, model_validator

from airflow_bqmeta.model.calendar import Days
from airflow_bqmeta.model.errors import InputError, suggest
from airflow_bqmeta.policy import values

_SWITCH = {"on": True, "true": True, "yes": True, "off": False, "false": False, "no": False}


class UnknownKeyError(InputError):
    def __init__(self, key: object, choices: list[str]) -> None:
        super().__init__(f"Unknown key {key!r}. {suggest(key, choices)}")
        self.key = key


class OneOf:
    def __init__(self, *choices: str) -> None:
        self.choices = choices

    def __call__(self, value: Any) -> str:
        if (word := str(value).lower()) not in self.choices:
            raise InputError(f"{value!r} is not allowed. {suggest(value, self.choices)}")
        return word


Duration = Annotated[timedelta, PlainValidator(values.parse_duration)]
Severity = Annotated[str, PlainValidator(OneOf("error", "warn"))]
WorkingTables = Annotated[str, PlainValidator(OneOf("skip", "watch"))]
Clock = Annotated[time, PlainValidator(values.parse_clock)]


class Section(BaseModel):
    """A mapping in the policy. A null leaves its key at the default.

    A field with `exclude` is not a key: it is filled in once the policy has been read. The text
    under each key goes into the reference and the JSON Schema: run `make reference` after an edit.
    """

    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True, defer_build=True)

    @classmethod
    def spell_out(cls, value: Any) -> Any:
        """Turn a short form, such as `off`, into the mapping that it stands for."""
        return value

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        value = cls.spell_out(value)
        keys = [f.alias or name for name, f in cls.model_fields.items() if not f.exclude]
        if not isinstance(value, dict):
            raise InputError(f"Expected keys such as '{keys[-1]}: ...' here, not {value!r}.")
        for key in value:
            if key not in keys:
                raise UnknownKeyError(key, [key for key in keys if key != "enabled"])
        return {key: item for key, item in value.items() if item is not None}


class Switch(Section):
    """A check's settings: `on`, `off`, or a mapping, which turns it on."""

    enabled: bool = True
    severity: Severity | None = None
    """The severity of this check alone. It comes before the rule's `severity`."""

    @classmethod
    def short_forms(cls) -> dict[str, dict[str, Any]]:
        return {}

    @classmethod
    def spell_out(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return {"enabled": True, **value}
        word = str(value).lower()
        if word in _SWITCH:
            return {"enabled": _SWITCH[word]}
        if word in cls.short_forms():
            return {"enabled": True, **cls.short_forms()[word]}
        keys = ", ".join(name for name in cls.model_fields if name != "enabled")
        hint = suggest(value, ["on", "off", *cls.short_forms()])
        raise InputError(
            f"{value!r} is not allowed. {hint}" + (f" Or give keys: {keys}." if keys else "")
        )


class GrowthSettings(Switch):
    method: Annotated[str, PlainValidator(OneOf("learned", "band"))] | None = None
    """`learned` is the default. `days` or `margin` with no method means `band`."""
    days: int = Field(default=7, ge=1, le=90)
    """How many earlier days the band is made from."""
    margin: float = Field(default=0.1, ge=0, allow_inf_nan=False)
    """How far outside the band a day's growth rate may be. 0.1 is 10%."""
    min_rows: int | None = Field(default=None, ge=0)
    """The table must have at least this many rows. 0 lets an empty table pass."""
    direction: Annotated[str, PlainValidator(OneOf("both", "down", "up"))] = "both"
    """`down` judges only falls, and `up` only rises."""

    @classmethod
    def short_forms(cls) -> dict[str, dict[str, Any]]:
        return {method: {"method": method} for method in ("learned", "band")}

    @cached_property
    def uses_band(self) -> bool:
        """`days` or `margin` with no method can only mean the band."""
        implied = self.method is None and bool({"days", "margin"} & self.model_fields_set)
        return implied or self.method == "band"

    def judges(self, *, is_rise: bool) -> bool:
        return self.direction != ("down" if is_rise else "up")


class FreshnessSettings(Switch):
    after: Clock | None = None
    """With `by`, count writes from this time instead of midnight. If it is later than `by`, it
    means the evening before."""
    days: Annotated[Days, PlainValidator(values.parse_days)] = Days()
    """The days on which a write is due: `all`, `business`, `first_business_day`, or a list such
    as `[mon, 15]`. In a short month, 31 means the last day. Other days add no age."""
    shard: Annotated[int | str, PlainValidator(values.parse_shard)] | None = None
    """Another name for `partition`."""
    partition: Annotated[int | str, PlainValidator(values.parse_shard)] | None = None
    """With `by`, this partition must have rows, or this shard must exist, by that time: `today`,
    `yesterday`, `month_start`, or a number of days back. Plain tables ignore it."""
    require_change: bool | None = None
    """`true` demands that the rows or bytes changed. `false` takes any new modified time as a
    write. By default, the table's history decides."""
    by: Clock | None = None
    """The table must be written each day by this time."""
    warn_after: Duration | None = None
    """Warn when the last write is older than this. It replaces no other limit, and stops no
    sensor."""
    max_age: Duration | None = None
    """The last write must be younger than this."""

    @property
    def is_explicit(self) -> bool:
        """Whether a rule says when it is late. `warn_after` only adds a warning."""
        return self.by is not None or self.max_age is not None

    @property
    def has_limit(self) -> bool:
        return self.is_explicit or self.warn_after is not None

    @property
    def due_slice(self) -> int | str | None:
        """`partition` and `shard` are one setting."""
        return self.shard if self.partition is None else self.partition

    def shard_for(self, day: date) -> date:
        """The date of the slice that is due on `day`."""
        if isinstance(self.due_slice, int):
            return day - timedelta(days=self.due_slice)
        return day.replace(day=1)


class LoadSettings(Switch):
    """`model_fields_set` tells a limit that a rule states from a default."""

    trocco_id: int | None = Field(default=None, ge=1)
    """Judge the table by this TROCCO transfer alone."""
    max_skipped_rows: int = Field(default=0, ge=0)
    """How many rows a load may skip."""
    max_duration: Duration | None = None
    """How long a load may take."""
    min_rows: int = Field(default=1, ge=0)
    """How many rows a load must write."""


class SchemaSettings(Switch):
    added: bool = False
    """Report new columns too. `schema: any` is short for this."""

    @classmethod
    def short_forms(cls) -> dict[str, dict[str, Any]]:
        return {"any": {"added": True}}


class Settings(Section):
    """What the rules come to for one table."""

    growth: GrowthSettings = Field(default_factory=GrowthSettings)
    """Checks the size of each load."""
    freshness: FreshnessSettings = Field(default_factory=FreshnessSettings)
    """Checks that the table is written on time."""
    presence: Switch = Field(default_factory=Switch)
    """Checks that the table is still there."""
    load: LoadSettings = Field(default_factory=lambda: LoadSettings(enabled=False))
    """Checks the job of the latest load."""
    schema_: SchemaSettings = Field(default_factory=SchemaSettings, alias="schema")
    """Checks that no column was dropped or changed."""
    inputs: Switch = Field(default_factory=Switch)
    """Where jobs are read, checks that the table was built after its inputs were loaded."""
    expiry: Switch = Field(default_factory=Switch)
    """Warns before a table in use expires."""
    view: Switch = Field(default_factory=Switch)
    """Checks that a view can still be queried and refreshed."""
    working_tables: WorkingTables | None = None
    """Like the top-level key, for these tables."""
    by_partition: bool = True
    """`off` judges only the total of a partitioned table."""
    severity: Severity | None = None
    """A warning is reported, but fails no task or command. By default, each check has its own."""
    sensitivity: Annotated[
        Literal["low", "normal", "high"], PlainValidator(OneOf("low", "normal", "high"))
    ] = "normal"
    """How soon the learned checks fail."""
    owner: Annotated[str, PlainValidator(values.parse_owner)] | None = None
    """The Slack id of a user (`U…`) or group (`S…`) to mention. Other text is shown as it is."""
    channel: Annotated[str, PlainValidator(values.parse_channel)] | None = None
    """The name or id of the Slack channel for these tables. It needs a bot token."""
    runbook: Annotated[str, PlainValidator(values.parse_link)] | None = None
    """A link that each alert on these tables shows."""
    notify: Annotated[str, PlainValidator(OneOf("now", "daily", "never"))] | None = None
    """When failures are posted. By default, errors are posted at once, and unusual loads daily."""

    @cached_property
    def _switches(self) -> dict[str, Switch]:
        keys = {f.alias or name: getattr(self, name) for name, f in Settings.model_fields.items()}
        return {key: value for key, value in keys.items() if isinstance(value, Switch)}

    @cached_property
    def switched_off(self) -> frozenset[str]:
        """The names of the checks that are off. A check with no key here is always on."""
        return frozenset(name for name, switch in self._switches.items() if not switch.enabled)

    @cached_property
    def severities(self) -> dict[str, str]:
        """By check, where the rules give one. A check's own comes before the table's."""
        stated = {name: own.severity or self.severity for name, own in self._switches.items()}
        return {name: severity for name, severity in stated.items() if severity}
