"""Parses GoogleSQL, and corrects sqlglot's translation where DuckDB would answer differently."""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import sqlglot
from sqlglot import exp

from airflow_bqmeta._sandbox import columns, errors
from airflow_bqmeta._sandbox.rows import value_reader
from airflow_bqmeta._sandbox.server import Json

Node = Any  # sqlglot's base class has changed its name between the releases that we accept


def parse(sql: str) -> Node:
    """A client sends the same few queries again and again, and a copy is quicker than a parse."""
    return _parsed(sql).copy()


@lru_cache(maxsize=64)
def _parsed(sql: str) -> Node:
    try:
        statements = [statement for statement in sqlglot.parse(sql, "bigquery") if statement]
    except sqlglot.errors.SqlglotError as error:
        raise errors.invalid_query(f"Syntax error: {str(error).splitlines()[0]}") from None
    if len(statements) != 1:
        raise errors.invalid_query("The sandbox runs one statement at a time, not scripts.")
    return statements[0]


def to_duckdb(node: Node) -> str:
    return str(node.sql("duckdb", identify=True, unsupported_level=sqlglot.ErrorLevel.IGNORE))


def raw(sql: str) -> Node:
    """DuckDB's own SQL, passed through as it is."""
    return exp.Var(this=sql)


def mend(tree: Node, parameters: list[Json], now_ms: int) -> None:
    """Bind the parameters and the clock, and rewrite functions in place, innermost first."""
    named = {parameter.get("name", "").lower(): parameter for parameter in parameters}
    now = f"TIMESTAMPTZ '{datetime.fromtimestamp(now_ms / 1000, UTC).isoformat()}'"
    for node in reversed(list(tree.walk())):
        if isinstance(node, exp.Parameter):
            if node.name.lower() not in named:
                raise errors.invalid_query(f"Query parameter '{node.name}' not found")
            node.replace(_parameter(named[node.name.lower()], node))
        elif type(node) in _CLOCKS:
            zone = to_duckdb(node.this) if node.this else "'UTC'"
            node.replace(raw(_CLOCKS[type(node)].format(now=now, zone=zone)))
        elif isinstance(node, exp.Literal):
            if not node.is_string and not node.this.isdecimal():  # DuckDB would read a DECIMAL
                _swap(node, lambda number: _cast(number, "DOUBLE"))
        elif type(node) in _MENDS and not isinstance(node.parent, exp.IgnoreNulls):
            _swap(node, _MENDS[type(node)])


def _swap(node: Node, build: Callable[[Node], Node]) -> None:
    # A marker holds the place, so that what is built may contain the node itself.
    marker = node.replace(exp.Null())
    marker.replace(build(node))


def _parameter(parameter: Json, node: Node) -> Node:
    field = _parameter_field(node.name, parameter["parameterType"])
    value = value_reader(field)(_parameter_value(parameter.get("parameterValue") or {}))
    if value is None:
        return raw(f"CAST(NULL AS {columns.duck_type(field)})")
    if columns.is_repeated(field) or field["type"] == "RECORD":
        texts = (columns.literal(json.dumps(x)) for x in (value, columns.json_structure(field)))
        return raw(f"from_json({', '.join(texts)})")
    if field["type"] == "STRING":
        return exp.Literal.string(value)
    if field["type"] == "INTEGER" and isinstance(node.parent, exp.Limit | exp.Interval):
        return exp.Literal.number(value)
    return _cast(exp.Literal.string(str(value)), columns.duck_type(field))


def _parameter_field(name: str, kind: Json) -> Json:
    if kind["type"] == "ARRAY":
        return {**_parameter_field(name, kind["arrayType"]), "mode": "REPEATED"}
    members = [_parameter_field(m["name"], m["type"]) for m in kind.get("structTypes", [])]
    return columns.normalize_fields([{"name": name, "type": kind["type"], "fields": members}])[0]


def _parameter_value(value: Json) -> Any:
    if "arrayValues" in value:
        return [_parameter_value(item) for item in value["arrayValues"]]
    if "structValues" in value:
        return {name: _parameter_value(item) for name, item in value["structValues"].items()}
    return value.get("value")


def _call(name: str, *arguments: Node) -> Node:
    return exp.Anonymous(this=name, expressions=list(arguments))


def _cast(node: Node, kind: str) -> Node:
    return exp.Cast(this=node, to=exp.DataType.build(kind, dialect="duckdb"))


def _safe(node: Node) -> Node:
    inner = node.this
    if isinstance(inner, exp.StrToDate) and "%Y" in inner.text("format"):
        return _call("safe_parse_date", inner.this, inner.args["format"])
    return _call("try", inner)


def _parse_date(node: Node) -> Node:
    if "%Y" in node.text("format"):
        node.set("default_year", None)
    return node


def _divide(node: Node) -> Node:
    node.set("expression", _call("nonzero", node.expression))
    return node


def _multiply(node: Node) -> Node:
    if node.this.is_int:  # DuckDB would take it for 32 bits, and overflow
        node.set("this", _cast(node.this, "BIGINT"))
    return node


def _in_unnest(node: Node) -> Node:
    unnest = node.args.get("unnest")
    if not unnest or not isinstance(unnest.expressions[0], exp.Var):
        return node
    # A join, where sqlglot would search the whole array for each row.
    return exp.In(this=node.this, expressions=[raw(f"SELECT unnest({unnest.expressions[0].name})")])


def _array_agg(node: Node) -> Node:
    aggregate = node.this if isinstance(node, exp.IgnoreNulls) else node
    if not isinstance(aggregate, exp.ArrayAgg) or not isinstance(aggregate.this, exp.Limit):
        return node
    limit = aggregate.this
    aggregate.set("this", limit.this)
    return _call("list_slice", node, exp.Literal.number(1), limit.expression)


def _string_agg(node: Node) -> Node:
    if not isinstance(node.this, exp.Limit):
        return node
    items = _array_agg(exp.IgnoreNulls(this=exp.ArrayAgg(this=node.this)))
    return _call("array_to_string", items, node.args.get("separator") or raw("','"))


_CLOCKS: dict[type, str] = {
    exp.CurrentTimestamp: "({now})",
    exp.CurrentDate: "CAST({now} AT TIME ZONE {zone} AS DATE)",
    exp.CurrentDatetime: "({now} AT TIME ZONE {zone})",
}
_MENDS: dict[type, Callable[[Node], Node]] = {
    exp.SafeFunc: _safe,
    exp.StrToDate: _parse_date,
    exp.Div: _divide,
    exp.IntDiv: _divide,
    exp.Mul: _multiply,
    exp.In: _in_unnest,
    exp.IgnoreNulls: _array_agg,
    exp.ArrayAgg: _array_agg,
    exp.GroupConcat: _string_agg,
    exp.ArgMax: lambda node: _call("arg_max_null", node.this, node.expression),
    exp.ArgMin: lambda node: _call("arg_min_null", node.this, node.expression),
    exp.CountIf: lambda node: exp.Count(this=_call("nullif", node.this, exp.false())),
    exp.UnixSeconds: lambda node: _cast(_call("floor", _call("epoch", node.this)), "BIGINT"),
    exp.UnixToTime: lambda node: _cast(node, "TIMESTAMPTZ"),
    exp.DateAdd: lambda node: _cast(node, "DATE"),
    exp.DateSub: lambda node: _cast(node, "DATE"),
    exp.DateTrunc: lambda node: _cast(node, "DATE"),
    exp.JSONFormat: lambda node: (
        node if node.args.get("to_json") else _call("coalesce", node, raw("'null'"))
    ),
}
