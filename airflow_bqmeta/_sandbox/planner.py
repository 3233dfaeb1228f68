"""Turns a GoogleSQL statement into DuckDB's, and checks its tables' permissions and location."""

from contextlib import ExitStack
from dataclasses import dataclass, field

from sqlglot import exp

from airflow_bqmeta._sandbox import billing, dialect, errors, jobs_view
from airflow_bqmeta._sandbox.database import Database
from airflow_bqmeta._sandbox.dialect import Node
from airflow_bqmeta._sandbox.metatables import METATABLES, Metatable
from airflow_bqmeta._sandbox.server import Json
from airflow_bqmeta._sandbox.store import (
    ProjectSettings,
    Store,
    StoredDataset,
    Table,
    qualified,
    same_location,
)

_MAX_RESOURCES = 1000
_MAX_VIEW_DEPTH = 16
_MAX_PARTITIONED_TABLES = 1000
_NAMES = [
    {"name": "place", "type": "INTEGER"},
    {"name": "table_schema", "type": "STRING"},
    {"name": "table_name", "type": "STRING"},
]


def require_google_sql(options: Json) -> None:
    if options.get("useLegacySql") is not False:
        raise errors.invalid_query(
            "The sandbox runs GoogleSQL only. Set useLegacySql to false; its default is true."
        )


@dataclass
class Planner:
    """Plans one job. Scratch tables live until `cleanup` is closed."""

    store: Store
    database: Database
    cleanup: ExitStack
    project: str
    location: str | None
    default_dataset: Json = field(default_factory=dict)
    scans: list[billing.Scan] = field(default_factory=list)
    schema_views: int = 0
    reads_jobs: bool = False
    resources: int = 0
    _parameters: list[Json] = field(default_factory=list)
    _staged: dict[Metatable, tuple[str, list[Json]]] = field(default_factory=dict)

    def translate(self, tree: Node, parameters: list[Json], target: Node = None) -> str:
        """DuckDB's SQL for `tree`. A `target` table is left as the caller has set it."""
        self._parameters = parameters
        sql = self._translate(tree, parameters, target, depth=0)
        for metatable, (name, rows) in self._staged.items():
            self.database.insert(name, _with_source(metatable), rows)
        return sql

    def _translate(self, tree: Node, parameters: list[Json], target: Node, depth: int) -> str:
        branches = 1 + sum(1 for _ in tree.find_all(exp.Union))
        if depth > _MAX_VIEW_DEPTH or branches > (self.store.max_union or branches):
            raise errors.ApiError(
                400,
                "resourcesExceeded",
                "Resources exceeded during query execution: Not enough resources for query "
                "planning - too many subqueries or query is too complex.",
            )
        common = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}
        for node in list(tree.find_all(exp.Table, bfs=False)):
            if node is not target and (node.db or node.name.lower() not in common):
                self.point(node, self._source(node, depth))
        zone = self.store.projects.get(self.project, ProjectSettings()).time_zone
        for date in tree.find_all(exp.Date) if zone != "UTC" else ():
            date.set("zone", date.args.get("zone") or exp.Literal.string(zone))
        dialect.mend(tree, parameters, self.store.now())
        return dialect.to_duckdb(tree)

    @staticmethod
    def point(node: Node, sql: str, aliased: bool = True) -> None:
        if aliased and not node.alias:
            node.set("alias", exp.TableAlias(this=exp.to_identifier(node.name)))
        node.set("this", dialect.raw(sql))
        node.set("db", None)
        node.set("catalog", None)

    def name_of(self, node: Node) -> tuple[str, str, str]:
        if not isinstance(node.this, exp.Identifier | exp.Dot):
            raise errors.invalid_query(f"Table-valued function not found: {node.this.name}")
        path = ".".join(part.name for part in node.parts)
        owner, _, name = path.rpartition(".")
        if owner.upper().endswith("INFORMATION_SCHEMA"):
            owner, name = owner.rpartition(".")[0], f"INFORMATION_SCHEMA.{name}"
        project, _, dataset = owner.rpartition(".")
        if not dataset:
            if not self.default_dataset:
                raise errors.invalid(
                    f'Table "{name}" must be qualified with a dataset (e.g. dataset.table).'
                )
            project = self.default_dataset.get("projectId", "")
            dataset = self.default_dataset["datasetId"]
        return project or self.project, dataset, name

    def dataset(self, project: str, name: str) -> StoredDataset:
        dataset = self.store.datasets.get((project, name))
        if dataset and not self.location:
            self.location = dataset.location
        location = self.location or "US"
        if not dataset or not same_location(dataset.location, location):
            raise errors.not_found(
                f"Dataset {qualified(project, name)} was not found in location {location}"
            )
        return self.store.dataset(project, name)

    def table(self, project: str, dataset: str, name: str) -> Table:
        table = self.store.find(self.dataset(project, dataset), name)
        if table is None:
            raise errors.not_found(
                f"Table {qualified(project, dataset, name)} was not found "
                f"in location {self.location}"
            )
        return table

    def _source(self, node: Node, depth: int) -> str:
        project, dataset, name = self.name_of(node)
        self.resources += 1
        if self.resources > _MAX_RESOURCES:
            raise errors.ApiError(
                400,
                "resourcesExceeded",
                "Too many tables, views and user-defined functions for query: "
                f"Max: {_MAX_RESOURCES}",
            )
        if name in jobs_view.NAMES:
            return self._stage_jobs(node, project, dataset)
        metatable = METATABLES.get(name)
        for right in metatable.rights if metatable else ["tables.getData"]:
            if not self.store.may(right, project, dataset):
                full = qualified(project, dataset, name)
                raise errors.denied(
                    f"Table {full}: User does not have permission to query table {full}, "
                    "or perhaps it does not exist."
                )
        if metatable:
            self.schema_views += name != "__TABLES__"
            tables = self._described(node, project, dataset, name)
            return self._stage(metatable, self._asked_for(node, tables))
        table = self.table(project, dataset, name)
        if view := table.resource.get("view"):
            require_google_sql(view)
            return f"({self._translate(dialect.parse(view['query']), [], None, depth + 1)})"
        self.scans.append(billing.scan_of(table, node))
        return self.database.storage(table)

    def _stage_jobs(self, node: Node, project: str, region: str) -> str:
        """The name of a scratch table that holds the rows of INFORMATION_SCHEMA.JOBS."""
        view = qualified(project, region, jobs_view.NAMES[0])
        location = self._enter_region(region, view)
        if not self.store.may("jobs.listAll", project):
            raise errors.denied(
                f"Table {view}: User does not have the required permissions "
                "('bigquery.jobs.listAll' permission(s) at the project level) "
                "to query system entity."
            )
        self.reads_jobs = True
        first = self._first_partition(node)
        stored = self.store.jobs.values()
        jobs = (job.resource for job in stored if int(job.statistics["creationTime"]) >= first)
        rows = jobs_view.rows_in(jobs, project, location)
        self.schema_views += 1 + jobs_view.bytes_read(rows, node) // billing.MINIMUM_BYTES
        return self.cleanup.enter_context(self.database.scratch(jobs_view.FIELDS, rows))

    def _enter_region(self, qualifier: str, view: str) -> str:
        """A region's view decides the job's location, or must agree with it."""
        region = qualifier.lower().removeprefix("region-")
        self.location = self.location or (region.upper() if region in ("us", "eu") else region)
        if region == qualifier.lower() or not same_location(region, self.location):
            raise errors.not_found(f"Table {view} was not found in location {self.location}")
        return region

    def _first_partition(self, node: Node) -> int:
        """The view of jobs is partitioned by `creation_time`, so earlier days are not read."""
        where = node.find_ancestor(exp.Select).args.get("where")
        for condition in billing.conditions(where.this) if where else ():
            if isinstance(condition, exp.Between) and condition.this.name == "creation_time":
                bound = exp.Paren(this=condition.args["low"].copy())
                dialect.mend(bound, self._parameters, self.store.now())
                low = dialect.to_duckdb(bound)
                [(millis,)] = self.database.run(f"SELECT epoch_ms(CAST({low} AS TIMESTAMPTZ))")
                return int(millis - millis % 86_400_000)
        return 0

    def _described(self, node: Node, project: str, owner: str, name: str) -> list[Table]:
        """The tables that a metatable of this dataset or region describes."""
        region = owner.lower().removeprefix("region-")
        partitions = name.endswith("PARTITIONS")
        if region == owner.lower() or partitions or name == "__TABLES__":
            dataset = self.dataset(project, owner)
            if dataset.resource["type"] == "EXTERNAL":
                raise errors.invalid(f"{name} is not supported for external dataset {dataset.id}.")
            tables = self.store.tables(dataset)
            if partitions and len(tables) > _MAX_PARTITIONED_TABLES and not _names_tables(node):
                raise errors.invalid_query(
                    "INFORMATION_SCHEMA.PARTITIONS query attempted to read too many tables. "
                    "Please add more restrictive filters."
                )
            return tables
        self._enter_region(owner, qualified(project, owner, name))
        return [
            table
            for dataset in (*self.store.datasets.values(), *self.store.deleted)
            if dataset.project == project
            and same_location(dataset.location, region)
            and not dataset.name.startswith("_")
            and dataset.resource["type"] in ("DEFAULT", "PUBLIC")
            and self.store.may("tables.list", project, dataset.name)
            for table in self.store.tables(dataset)
        ]

    def _asked_for(self, node: Node, tables: list[Table]) -> list[Table]:
        """Apply the conditions on names first, or a region's columns take a minute to stage."""
        where = node.parent_select.args.get("where")
        on_names = [
            condition.copy()
            for condition in (billing.conditions(where.this) if where else ())
            if (used := {column.sql() for column in condition.find_all(exp.Column)})
            and used <= {"table_schema", "table_name"}
            and not condition.find(exp.Select)
        ]
        if not on_names or node.parent_select.args.get("joins"):
            return tables
        rows = [
            {"place": place, "table_schema": table.dataset.name, "table_name": table.name}
            for place, table in enumerate(tables)
        ]
        with self.database.scratch(_NAMES, rows) as names:
            query = exp.select("place").from_(names).where(*on_names)
            dialect.mend(query, self._parameters, self.store.now())
            return [tables[place] for (place,) in self.database.run(dialect.to_duckdb(query))]

    def _stage(self, metatable: Metatable, tables: list[Table]) -> str:
        # All of a query's reads of one metatable share a scratch table, told apart by `_source`.
        fields = _with_source(metatable)
        if metatable not in self._staged:
            self._staged[metatable] = self.cleanup.enter_context(self.database.scratch(fields)), []
        name, rows = self._staged[metatable]
        names = [field["name"] for field in fields]
        for table in tables:
            owner = self.resources, table.dataset.project, table.dataset.name, table.name
            for values in metatable.rows_of(table, self.database):
                rows.append(dict(zip(names, (*owner, *values), strict=True)))
        return f"(SELECT * EXCLUDE (_source) FROM {name} WHERE _source = {self.resources})"


def _with_source(metatable: Metatable) -> list[Json]:
    return [{"name": "_source", "type": "INTEGER"}, *metatable.fields]


def _names_tables(node: Node) -> bool:
    where = node.parent_select.args.get("where")
    return bool(where) and any(c.name.lower() == "table_name" for c in where.find_all(exp.Column))
