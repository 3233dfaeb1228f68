"""Runs one SQL statement: a query, DML, or CREATE and DROP."""

import itertools
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlglot import exp

from airflow_bqmeta._sandbox import billing, dialect, errors, time_travel
from airflow_bqmeta._sandbox.database import Database
from airflow_bqmeta._sandbox.dialect import Node
from airflow_bqmeta._sandbox.planner import Planner, require_google_sql
from airflow_bqmeta._sandbox.server import Json
from airflow_bqmeta._sandbox.store import Store
from airflow_bqmeta._sandbox.writes import WriteTarget

_MAX_CHARACTERS = 1024 * 1024
# sqlglot cannot parse a clone with a time.
_CLONE = re.compile(
    r"CREATE TABLE `(.+?)` CLONE `(.+?)` FOR SYSTEM_TIME AS OF TIMESTAMP '(.+?)'(?:; --.*)?"
)
_DML: dict[type, tuple[str, str | None]] = {
    exp.Insert: ("INSERT", "insertedRowCount"),
    exp.Update: ("UPDATE", "updatedRowCount"),
    exp.Delete: ("DELETE", "deletedRowCount"),
    exp.Merge: ("MERGE", None),
    exp.TruncateTable: ("TRUNCATE_TABLE", "deletedRowCount"),
}


@dataclass
class Result:
    location: str = "US"
    fields: list[Json] = field(default_factory=list)
    rows: list[tuple[Any, ...]] = field(default_factory=list)
    statistics: Json = field(default_factory=dict)  # the job's `statistics.query`
    destination: Json | None = None


def execute(
    store: Store,
    database: Database,
    project: str,
    location: str | None,
    options: Json,
    dry_run: bool = False,
) -> Result:
    """Run a query configuration, as `jobs.insert` spells it."""
    require_google_sql(options)
    if len(options["query"]) > _MAX_CHARACTERS:
        raise errors.invalid(
            "The query is too large. The maximum standard SQL query length is 1024.00K characters."
        )
    with ExitStack() as cleanup:
        default_dataset = options.get("defaultDataset", {})
        planner = Planner(store, database, cleanup, project, location, default_dataset)
        statement = _Statement(planner, options, dry_run)
        if clone := _CLONE.fullmatch(options["query"]):
            statement.clone(*clone.groups())
        else:
            statement.run(dialect.parse(options["query"]))
        statement.result.location = planner.location or "US"
        return statement.result


class _Statement:
    def __init__(self, planner: Planner, options: Json, dry_run: bool) -> None:
        self.planner, self.options, self.dry_run = planner, options, dry_run
        self.store, self.database = planner.store, planner.database
        self.result = Result(statistics={"totalBytesProcessed": "0", "totalBytesBilled": "0"})

    def run(self, tree: Node) -> None:
        kind = str(tree.args.get("kind")).upper()
        action: Callable[[Node], str]
        if isinstance(tree, exp.Query):
            action = self._select
        elif type(tree) in _DML:
            action = self._change
        elif isinstance(tree, exp.Create) and kind in ("TABLE", "VIEW"):
            action = self._create
        elif isinstance(tree, exp.Create) and kind == "SCHEMA" and self.dry_run:
            action = self._try_create_schema
        elif isinstance(tree, exp.Drop) and kind in ("TABLE", "VIEW"):
            action = self._drop
        else:
            raise errors.invalid_query(
                "The sandbox runs SELECT, DML, and CREATE or DROP of tables and views only."
            )
        self.result.statistics["statementType"] = action(tree)

    def clone(self, target: str, source: str, moment: str) -> None:
        at = int(datetime.fromisoformat(moment).timestamp() * 1000)
        table = self.planner.table(*source.rsplit(".", 2))
        if at < int(table.resource["creationTime"]):
            raise errors.invalid(f"Invalid snapshot time {at}: {table.id} is younger.")
        project, dataset, name = target.rsplit(".", 2)
        self.store.require("tables.create", project, dataset)
        time_travel.restore(self.store, table.id, at, self.planner.dataset(project, dataset), name)
        self.result.statistics["statementType"] = "CREATE_TABLE"

    def _plan(self, tree: Node, target: Node = None) -> str:
        planner = self.planner
        sql = planner.translate(tree, self.options.get("queryParameters") or [], target)
        processed, billed = billing.estimate(planner.scans, planner.schema_views, self.database)
        # The estimate for JOBS covers every project's jobs, and the limit applies to the estimate.
        estimate = billing.JOBS_ESTIMATE if planner.reads_jobs else billed
        limit = int(self.options.get("maximumBytesBilled") or estimate)
        if estimate > limit and not self.dry_run:
            raise errors.ApiError(
                400,
                "bytesBilledLimitExceeded",
                f"Query exceeded limit for bytes billed: {limit}. {estimate} or higher required.",
            )
        tables = dict.fromkeys(scan.table for scan in planner.scans)
        self.result.statistics.update(
            totalBytesProcessed=str(processed),
            totalBytesBilled=str(0 if self.dry_run else billed),
            referencedTables=[table.reference for table in tables],
        )
        return sql

    def _plan_query(self, tree: Node) -> str:
        numbers = itertools.count()
        for column in tree.selects:
            if not isinstance(column, exp.Alias | exp.Column | exp.Star | exp.Dot):
                alias = column.replace(exp.Alias(alias=exp.to_identifier(f"f{next(numbers)}_")))
                alias.set("this", column)
        return self._plan(tree)

    def _select(self, tree: Node) -> str:
        sql = self._plan_query(tree)
        if self.dry_run:
            self.result.fields = self.database.describe(sql)
            return "SELECT"
        self.result.fields, self.result.rows = self.database.select(sql)
        if self.options.get("destinationTable"):
            self._write(self.options, self.result.fields, sql)
        return "SELECT"

    def _write(self, options: Json, fields: list[Json], sql: str | None) -> None:
        reference = options["destinationTable"]
        self.planner.dataset(reference["projectId"], reference["datasetId"])
        destination = WriteTarget(self.store, self.database, options, "WRITE_EMPTY")
        with self.database.scratch(fields) as scratch:
            if sql:
                self.database.run(f"INSERT INTO {scratch} {sql}")
            destination.write(scratch, fields)
        self.result.destination = reference

    def _change(self, tree: Node) -> str:
        kind, counter = _DML[type(tree)]
        if kind in ("UPDATE", "DELETE") and not tree.args.get("where"):
            raise errors.invalid_query(f"{kind} must have a WHERE clause")
        target = (tree.this or tree).find(exp.Table) if kind != "DELETE" else _deleted(tree)
        name = self.planner.name_of(target)
        self.store.require("tables.updateData", *name)
        table = self.planner.table(*name)
        if table.resource["type"] != "TABLE":
            raise errors.invalid_query(f"DML over table {table.id} is not supported.")
        reads = kind not in ("INSERT", "TRUNCATE_TABLE")
        if reads:
            self.planner.scans.append(billing.scan_of(table, target))
        self.planner.point(target, self.database.storage(table), aliased=reads)
        sql = self._plan(tree, target)
        if self.dry_run:
            return kind
        [(count,)] = self.database.run(sql)
        self.database.remeasure(table, self.store.now())
        if kind == "TRUNCATE_TABLE":  # this also clears the row count that a scene set
            table.update({"numRows": 0, "numBytes": 0}, self.store.now())
        self.result.destination = table.reference
        self.result.statistics["numDmlAffectedRows"] = str(count)
        if counter:
            self.result.statistics["dmlStats"] = {counter: str(count)}
        return kind

    def _create(self, tree: Node) -> str:
        project, dataset_name, name = self.planner.name_of(tree.this.find(exp.Table))
        self.store.require("tables.create", project, dataset_name)
        dataset = self.planner.dataset(project, dataset_name)
        query, is_view = tree.expression, tree.kind == "VIEW"
        kind = "CREATE_VIEW" if is_view else "CREATE_TABLE" + ("_AS_SELECT" if query else "")
        old = self.store.find(dataset, name)
        if old and tree.args.get("exists"):
            return kind
        if old and not tree.args.get("replace"):
            raise errors.duplicate(f"Table {old.id}")
        definition = query and query.sql("bigquery")
        sql = self._plan_query(query) if query else None
        fields = self._declared_fields(tree) or self.database.describe(sql or "")
        if self.dry_run:
            return kind
        resource = {"schema": {"fields": fields}, **_layout(tree)}
        if is_view:
            resource.update(type="VIEW", view={"query": definition, "useLegacySql": False})
        table = self.store.new_table(dataset, name, resource)
        if sql and not is_view:
            try:
                self.database.run(f"INSERT INTO {self.database.storage(table)} {sql}")
            except errors.ApiError:
                self.database.discard(table)
                raise
            self.database.remeasure(table, self.store.now())
        if old:
            self.database.discard(old)
        dataset.tables[name] = table
        self.result.destination = self.result.statistics["ddlTargetTable"] = table.reference
        self.result.statistics["ddlOperationPerformed"] = "REPLACE" if old else "CREATE"
        return kind

    def _try_create_schema(self, tree: Node) -> str:
        path = ".".join(part.name for part in tree.find(exp.Table).parts)
        self.store.require("datasets.create", path.rpartition(".")[0] or self.planner.project)
        return "CREATE_SCHEMA"

    def _declared_fields(self, tree: Node) -> list[Json]:
        definitions = [node for node in tree.this.expressions if isinstance(node, exp.ColumnDef)]
        if not definitions:
            if not tree.expression:
                raise errors.invalid_query("No column definitions in CREATE TABLE")
            return []
        nulls = (exp.Cast(this=exp.Null(), to=node.kind).as_(node.name) for node in definitions)
        fields = self.database.describe(dialect.to_duckdb(exp.select(*nulls)))
        for definition, declared in zip(definitions, fields, strict=True):
            if definition.find(exp.NotNullColumnConstraint):
                declared["mode"] = "REQUIRED"
        return fields

    def _drop(self, tree: Node) -> str:
        name = self.planner.name_of(tree.find(exp.Table))
        self.store.require("tables.delete", *name)
        missing = not self.store.find(self.planner.dataset(*name[:2]), name[2])
        if not self.dry_run and not (missing and tree.args.get("exists")):
            table = self.planner.table(*name)
            self.database.discard(table.dataset.tables.pop(table.name))
            self.result.destination = self.result.statistics["ddlTargetTable"] = table.reference
        return f"DROP_{tree.kind}"


def _deleted(tree: Node) -> Node:
    if not tree.this:  # GoogleSQL lets FROM be left out
        tree.set("this", tree.args["tables"][0])
        tree.set("tables", None)
    return tree.this


def _layout(tree: Node) -> Json:
    """The partitioning that a CREATE TABLE asks for."""
    partitioning = tree.find(exp.PartitionedByProperty)
    column = partitioning and partitioning.find(exp.Identifier)
    if not column:
        return {}
    unit = partitioning.this.text("unit").upper() or "DAY"
    return {"timePartitioning": {"type": unit, "field": column.name}}
