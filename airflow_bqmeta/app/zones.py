"""Finds the time zone of tblmonit's commands, as tblmonit does."""

import os
from pathlib import Path
from zoneinfo import ZoneInfo

import yaml

from airflow_bqmeta.app.policies import read_small_file
from airflow_bqmeta.model.errors import InputError, suggest
from airflow_bqmeta.policy.values import parse_zone_name

SYSTEM_ZONE = Path("/etc/localtime")
_SETTINGS_NAMES = (".tblmonit.yaml", ".tblmonit.yml", ".tblmonit.json")
_MAX_SETTINGS_BYTES = 10_000


def load_zone(settings: Path | None) -> ZoneInfo:
    """From the settings file, or else the system's, whose `key` may be None."""
    usual = (Path(os.path.expanduser(f"~/{name}")) for name in _SETTINGS_NAMES)
    settings = settings or next(filter(Path.is_file, usual), None)
    if settings and (name := _zone_name(settings)) and name != "Local":
        return _zone(name, f"{settings}: timeZone")
    if "TZ" in os.environ:
        name = os.environ["TZ"].removeprefix(":") or "UTC"
        return _zone_file(Path(name)) if name.startswith("/") else _zone(name, "The variable TZ")
    return _zone_file(SYSTEM_ZONE) if SYSTEM_ZONE.exists() else ZoneInfo("UTC")


def _zone_name(path: Path) -> str | None:
    content = read_small_file(path, _MAX_SETTINGS_BYTES)
    try:
        given = yaml.load(content, yaml.BaseLoader) or {}
    except (yaml.YAMLError, RecursionError):
        given = None
    if (
        len(content) > _MAX_SETTINGS_BYTES
        or not isinstance(given, dict)
        or not all(isinstance(value, str) for value in given.values())
    ):
        raise InputError(
            f"{path}: here --config is tblmonit's settings file, with the one line "
            "'timeZone: Asia/Tokyo'. Give the table list as the argument."
        )
    for key in given:
        if key.lower() != "timezone":
            raise InputError(f"{path}: Unknown key {key!r}. {suggest(key, ['timeZone'])}")
    return next(iter(given.values()), None)


def _zone(name: str, place: str) -> ZoneInfo:
    try:
        return parse_zone_name(name)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _zone_file(path: Path) -> ZoneInfo:
    name = str(path.resolve()).partition("/zoneinfo/")[2]
    try:
        with path.open("rb") as file:
            return ZoneInfo.from_file(file, key=name or None)
    except (OSError, ValueError):
        raise InputError(f"{path} is not a time zone file. Give one with --timezone.") from None
