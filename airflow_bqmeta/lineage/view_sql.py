"""The tables that a view's SQL names."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

from airflow_bqmeta.lineage.sql_words import sources_in
from airflow_bqmeta.model.names import DATASET_ID, PROJECT_ID, TableRef

_UNPARSED = "has SQL that could not be parsed"
_CALLS = "reads from a table function, whose tables cannot be seen"


class Named(NamedTuple):
    tables: tuple[TableRef, ...] = ()
    problem: str | None = None  # why the list may be incomplete
    guesses: tuple[TableRef, ...] = ()  # those of them that count only if they exist


def tables_read(sql: str, project: str) -> Named:
    """The parser's error is hidden, since it quotes SQL."""
    import sqlglot
    from sqlglot import exp

    if not sql:  # the owner of a shared view can hide it
        return Named()
    try:
        tree = sqlglot.parse_one(sql, "bigquery")
    except Exception:  # on SQL that it does not know, the parser can fail in any way
        tree = None
    if not isinstance(tree, exp.Query):
        return _by_words(sql, project)
    names, problem = [], None
    for table in tree.find_all(exp.Table):
        name = ".".join(part.name for part in table.parts)
        if any(map(_is_call, (table, table.find_ancestor(exp.Table)))):
            problem = _CALLS
        elif not _is_array(table, name.partition(".")[0]):
            names.append(name)
    refs, is_sound = _refs(names, project)
    return Named(refs, problem if is_sound else _UNPARSED)


def _by_words(sql: str, project: str) -> Named:
    sources = sources_in(sql)
    refs, is_sound = _refs([own.name for own in sources if not own.is_call], project)
    sure, _ = _refs([own.name for own in sources if not own.may_be_column], project)
    problem = _CALLS if any(own.is_call for own in sources) else None if refs else _UNPARSED
    guesses = tuple(ref for ref in refs if ref not in sure)
    return Named(refs, problem if is_sound else _UNPARSED, guesses)


def _refs(names: list[str], project: str) -> tuple[tuple[TableRef, ...], bool]:
    """Also whether each had a valid project and dataset."""
    refs = set()
    for *owner, name in (name.split(".") for name in names):
        is_catalog = name.startswith("__TABLES") or "INFORMATION_SCHEMA" in map(str.upper, owner)
        if owner and not is_catalog:  # a lone name is a WITH query's
            refs.add(TableRef(".".join(owner[:-1]) or project, owner[-1], name))
    valid = [r for r in refs if PROJECT_ID.fullmatch(r.project) and DATASET_ID.fullmatch(r.dataset)]
    return tuple(sorted(valid)), len(valid) == len(refs)


def _is_call(table: Any) -> bool:
    from sqlglot import exp

    return table is not None and not isinstance(table.this, exp.Identifier | exp.Dot)


def _is_array(table: Any, first_name: str) -> bool:
    """In `FROM shop.orders o WHERE EXISTS (SELECT 1 FROM o.items)`, `o.items` is no table."""
    is_one_name = table.meta.get("quoted_table")
    return not is_one_name and first_name.lower() in map(str.lower, _aliases_in_sight(table))


def _aliases_in_sight(table: Any) -> Iterator[str]:
    """A source sees those before it, an expression all of them, and a subquery in FROM none."""
    from sqlglot import exp

    path = [table]
    while parent := path[-1].parent:
        path.append(parent)
    on_path = set(map(id, path))
    for clause, select in pairwise(path):
        if not isinstance(select, exp.Select) or isinstance(clause, exp.With):
            continue
        first = [own for own in select.iter_expressions() if isinstance(own, exp.From)]
        sources = [own.this for own in (*first, *(select.args.get("joins") or ()))]
        if any(id(own) in on_path and isinstance(own, exp.Subquery) for own in sources):
            continue
        for source in takewhile(lambda own: id(own) not in on_path, sources):
            yield from (source.alias_or_name, *source.alias_column_names)  # as after UNNEST
