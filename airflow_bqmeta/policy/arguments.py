"""Makes one policy of a task's `config` and its inline arguments."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from os import PathLike
from pathlib import Path
from typing import Any

from airflow_bqmeta.model.errors import InputError
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.policy.demands import GateArguments
from airflow_bqmeta.policy.document import TASK_ARGUMENTS, KeyPath, read_policy
from airflow_bqmeta.policy.idle_arguments import refuse_idle
from airflow_bqmeta.policy.patterns import Pattern
from airflow_bqmeta.policy.period_asked import PeriodAsked
from airflow_bqmeta.policy.policy import Policy
from airflow_bqmeta.policy.values import as_list, parse_duration, parse_instant

Load = Callable[[Path], Policy]


@dataclass(frozen=True)
class Arguments:
    """In the mappings, None is an argument that was not given."""

    config: Any = None
    keys: Mapping[str, Any] = field(default_factory=dict)  # the policy's top-level ones
    tables: Any = None
    rule: Mapping[str, Any] = field(default_factory=dict)  # such as `severity`
    check: str = ""  # the check that `limits` belong to
    limits: Mapping[str, Any] = field(default_factory=dict)
    since: Any = None
    partition: Any = None
    min_rows: Any = None  # that each table must hold
    match: Any = None
    settle: Any = None
    is_mapped: bool = False
    turns_on: bool = False  # for a check that is off by default
    dag_zone: str | None = None  # for a policy that names none

    def validate(self) -> None:
        """What can be checked when the DAG is parsed: no file, no Connection and no template."""
        known = replace(
            self,
            config=_literal(self.config) if isinstance(self.config, Mapping) else None,
            keys={key: _literal(value) for key, value in self.keys.items()},
            tables=_literal(self.tables),
            rule={key: _literal(value) for key, value in self.rule.items()},
            limits={key: _literal(value) for key, value in self.limits.items()},
            since=_literal(self.since),
            min_rows=_literal(self.min_rows),
            partition=_literal(self.partition),
            match=_literal(self.match),
            settle=_literal(self.settle),
            dag_zone=None,
        )
        if not is_template(self.config) and not isinstance(self.config, _CONFIG_TYPES):
            raise InputError(f"config: {self.config!r} is neither a file's path nor a dict.")
        policy = known.policy(lambda: "unknown")
        known.since_in(policy)
        known.least_rows()
        known.period()
        known.settling()
        replace(self, match=known.match).matches_any()  # a template in `partition` counts too
        is_whole = self.config is known.config and not is_template([self.tables, self.keys])
        refuse_idle(self.given, known.given, known.patterns, policy if is_whole else None)
        if known.keys.get("projects") is not None:
            known.refuse_other_projects(policy)

    @property
    def patterns(self) -> list[Pattern]:
        if self.tables is None:
            return []
        texts = list(self.tables) if isinstance(self.tables, list | tuple) else [self.tables]
        if not texts or not all(isinstance(text, str) for text in texts):
            raise InputError(
                f'tables: {self.tables!r} is not a pattern or a list of them. Write "dataset.*".'
            )
        try:
            return [Pattern(_without_decorator(text)) for text in texts]
        except InputError as error:
            raise InputError(f"tables: {error}") from None

    def named_tables(self) -> list[TableRef]:
        """Those known in full while the DAG is parsed."""
        projects = as_list(_literal(self.keys.get("projects")) or [])
        texts = [text for text in as_list(self.tables or []) if not is_template(text)]
        return [
            TableRef(project, pattern.dataset, pattern.table)
            for pattern in replace(self, tables=texts or None).patterns
            if pattern.is_full_name
            for project in ([pattern.literal_project] if pattern.literal_project else projects)
        ]

    def gate(self, policy: Policy) -> GateArguments:
        """`policy` is the one that these arguments have made, so their rule is its last."""
        severity = policy.rules[-1].severity if "severity" in self.given else None
        keys = [key for key in self.given if key in self.limits]
        gate = GateArguments(
            keys, severity, self.least_rows(), self.since_in(policy), self.period()
        )
        return gate._replace(matches_any=self.matches_any())

    def matches_any(self) -> bool:
        match = "all" if self.match is None else str(self.match).strip().lower()
        if match not in ("all", "any"):
            raise InputError(f'match: {self.match!r} is not allowed. Give "all" or "any".')
        of_each = {"partition": self.given.get("partition"), "min_rows": self.min_rows}
        for key in _given(of_each) if match == "any" else ():
            raise InputError(
                f'match: "any" lets tables stay as they are, and `{key}` demands rows of each. '
                f"Give `{key}` to a second gate, on the tables that must have them."
            )
        return match == "any"

    def settling(self) -> timedelta | None:
        try:
            settle = None if self.settle is None else parse_duration(self.settle)
        except InputError as error:
            raise InputError(f"settle: {error}") from None
        max_age = self.limits.get("max_age")
        if settle and max_age is not None and settle >= parse_duration(max_age):
            raise InputError(
                "settle: a table that has rested so long is older than `max_age`, so the wait "
                "would never end. Make `settle` the shorter one."
            )
        return settle

    def since_in(self, policy: Policy) -> datetime | None:
        try:
            return None if self.since is None else parse_instant(self.since, policy.timezone)
        except InputError as error:
            raise InputError(f"since: {error}") from None

    def period(self) -> PeriodAsked | None:
        """`partition`, or the decorator in a name such as `orders$20260817`."""
        texts = [text.strip() for text in as_list(self.tables or [])]
        decorators = {text.removeprefix(_without_decorator(text))[1:] for text in texts}
        if not any(decorators):
            return None if self.partition is None else PeriodAsked.parse(self.partition)
        if len(decorators) > 1 or self.partition is not None:
            raise InputError("tables: a gate judges one period. Give it once, as `partition`.")
        return PeriodAsked.parse(decorators.pop())

    def least_rows(self) -> int | None:
        text = str(self.min_rows).strip()
        if self.min_rows is not None and not re.fullmatch("[0-9]{1,18}", text):
            raise InputError(f"min_rows: {self.min_rows!r} is not allowed. Give 0 or more.")
        return None if self.min_rows is None else int(text)

    @property
    def given(self) -> dict[str, Any]:
        """The arguments that shape its check."""
        is_decorated = any(
            isinstance(t, str) and t.strip() != _without_decorator(t)
            for t in as_list(self.tables or [])
        )
        partition = self.tables if is_decorated else self.partition
        return _given({**self.rule, **self.limits, "since": self.since, "partition": partition})

    def refuse_other_projects(self, policy: Policy) -> None:
        for pattern in self.patterns:
            if pattern.literal_project not in (None, *policy.projects):
                watched = ", ".join(policy.projects)
                raise InputError(f"tables: {pattern.text!r} is not in `projects` ({watched}).")

    def policy(
        self,
        default_project: Callable[[], str],
        load: Load | None = None,
        find_history: Callable[[Policy], Policy] = lambda policy: policy,
    ) -> Policy:
        """`load` reads `config`, where that is a path."""
        keys = _given(self.keys)
        base = self._base(default_project, load)
        base = base if "history" in keys else find_history(base)
        source = {**_given({"timezone": self.dag_zone}), **_given(base.document), **keys}
        if self.config is not None and "history" not in keys:
            # Tasks that are mapped over projects share the policy's history.
            source["history"] = f"{base.history.project}.{base.history.dataset}"
        projects = as_list(keys.get("projects", base.projects))
        shares_history = set(map(str, projects)) != set(base.projects) or (
            self.is_mapped and "history" in source
        )
        if shares_history:  # or each would close the incidents of the others' projects
            name = f"{source.get('name') or base.name}/{'+'.join(map(str, projects))}"
            source["name"] = name[:100]
        rules = _rules_within(base, projects)
        source["rules"] = [*rules.values(), *self._rules()]
        excluded = [p.text for p in base.exclude] + as_list(keys.get("exclude", []))
        source["exclude"] = excluded + self._other_families()
        origins = [base.rules[number].origin for number in rules]

        def locate(path: KeyPath) -> str:
            number = path[1] if path[:1] == ("rules",) and len(path) > 1 else None
            return (
                origins[number]
                if isinstance(number, int) and number < len(origins)
                else TASK_ARGUMENTS
            )

        listing = base.listing and base.listing._replace(rules=len(rules))
        return read_policy(source, locate, listing, base.manifests)

    def _base(self, default_project: Callable[[], str], load: Load | None = None) -> Policy:
        if load and isinstance(self.config, str | PathLike):
            return load(Path(self.config))
        source = dict(self.config or {})
        if "projects" in source:
            return read_policy(source, lambda path: "config")
        projects = self.keys.get("projects")
        if projects is None:
            named = [pattern.literal_project for pattern in self.patterns] or [None]
            projects = [project or default_project() for project in dict.fromkeys(named)]
        read_policy({"projects": projects}, lambda path: TASK_ARGUMENTS)
        return read_policy({**source, "projects": projects}, lambda path: "config")

    def _rules(self) -> list[dict[str, Any]]:
        patterns = self.patterns or [Pattern("*")]
        named = [pattern.text for pattern in patterns if pattern.is_full_name and self.turns_on]
        limits, rule = _given(self.limits), _given(self.rule)
        if limits or self.turns_on:  # a rule's `off` still spares what a pattern takes in
            rule[self.check] = {"enabled": None, **limits}
        return [
            *([{"tables": named, self.check: "on"}] if named else []),
            *([{"tables": [pattern.text for pattern in patterns], **rule}] if rule else []),
        ]

    def _other_families(self) -> list[str]:
        """With `shard`, `events_*` means that family alone, and not `events_fresh_*` too."""
        patterns = self.patterns if self.limits.get("shard") is not None else []
        return [
            f"{'' if p.project == '*' else p.project + '.'}{p.dataset}.{p.table[:-1]}[!*]*[*]"
            for p in patterns
            if p.family
            and p.table.endswith("*")
            and not any(q.table != p.table and _has_stem(q, p) for q in patterns)
        ]


_CONFIG_TYPES = (str, PathLike, Mapping, type(None))


def is_template(value: Any) -> bool:
    """Whether Airflow is yet to fill it in: Jinja, or another task's output."""
    if isinstance(value, str):
        return "{{" in value or "{%" in value
    if isinstance(value, Mapping):
        return any(map(is_template, value.values()))
    if isinstance(value, list | tuple | set):
        return any(map(is_template, value))
    return hasattr(value, "resolve") and not isinstance(value, PathLike)


def _without_decorator(text: str) -> str:
    text = text.strip()
    return text if text.startswith("re:") else text.partition("$")[0]


def _literal(value: Any) -> Any:
    return None if is_template(value) else value


def _given(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def _has_stem(pattern: Pattern, family: Pattern) -> bool:
    return pattern.dataset == family.dataset and pattern.table.startswith(family.table[:-1])


def _rules_within(policy: Policy, projects: list[Any]) -> dict[int, dict[str, Any]]:
    """The rules by their index, less what they say of projects that this task leaves out."""
    left_out = [project for project in policy.projects if project not in projects]
    rules = {}
    for index, rule in enumerate(policy.rules):
        if texts := [p.text for p in rule.tables if p.literal_project not in left_out]:
            rules[index] = {**policy.document["rules"][index], "tables": texts}
    return rules
