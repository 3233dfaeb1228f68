"""What rules can set for a table, and what holds where none does."""

from collections.abc import Callable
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


def one_of(*choices: str) -> Callable[[Any], str]:
    def choose(value: Any) -> str:
        if (word := str(value).lower()) not in choices:
            raise InputError(f"{value!r} is not allowed. {suggest(value, choices)}")
        return word

    return choose


Duration = Annotated[timedelta, PlainValidator(values.parse_duration)]
Severity = Annotated[str, PlainValidator(one_of("error", "warn"))]
WorkingTables = Annotated[str, PlainValidator(one_of("skip", "watch"))]
Clock = Annotated[time, PlainValidator(values.parse_clock)]


class Section(BaseModel):
    """A mapping in the policy. A null leaves its key at the default.

    A field with `exclude` is no key: it is filled in once the policy has been read.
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
    method: Annotated[str, PlainValidator(one_of("learned", "band"))] | None = None
    days: int = Field(default=7, ge=1, le=90)
    margin: float = Field(default=0.1, ge=0, allow_inf_nan=False)
    min_rows: int | None = Field(default=None, ge=0)
    direction: Annotated[str, PlainValidator(one_of("both", "down", "up"))] = "both"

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
    days: Annotated[Days, PlainValidator(values.parse_days)] = Days()
    shard: Annotated[int | str, PlainValidator(values.parse_shard)] | None = None
    partition: Annotated[int | str, PlainValidator(values.parse_shard)] | None = None
    require_change: bool | None = None  # None goes by the table's history
    by: Clock | None = None
    warn_after: Duration | None = None
    max_age: Duration | None = None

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
    max_skipped_rows: int = Field(default=0, ge=0)
    max_duration: Duration | None = None
    min_rows: int = Field(default=1, ge=0)


class SchemaSettings(Switch):
    added: bool = False

    @classmethod
    def short_forms(cls) -> dict[str, dict[str, Any]]:
        return {"any": {"added": True}}


class Settings(Section):
    """What the rules come to for one table."""

    growth: GrowthSettings = Field(default_factory=GrowthSettings)
    freshness: FreshnessSettings = Field(default_factory=FreshnessSettings)
    presence: Switch = Field(default_factory=Switch)
    load: LoadSettings = Field(default_factory=lambda: LoadSettings(enabled=False))
    schema_: SchemaSettings = Field(default_factory=SchemaSettings, alias="schema")
    inputs: Switch = Field(default_factory=Switch)
    expiry: Switch = Field(default_factory=Switch)
    view: Switch = Field(default_factory=Switch)
    working_tables: WorkingTables | None = None
    by_partition: bool = True
    severity: Severity | None = None
    sensitivity: Annotated[
        Literal["low", "normal", "high"], PlainValidator(one_of("low", "normal", "high"))
    ] = "normal"
    owner: Annotated[str, PlainValidator(values.parse_owner)] | None = None
    channel: Annotated[str, PlainValidator(values.parse_channel)] | None = None
    runbook: Annotated[str, PlainValidator(values.parse_link)] | None = None
    notify: Annotated[str, PlainValidator(one_of("now", "daily", "never"))] | None = None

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
