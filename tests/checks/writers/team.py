"""A team's tables in the sandbox, each write with its job. Days count back from `NOW`'s."""

from random import Random

from tests.app.jobs.scenes import MINUTE, NOW, at, job, query, reference

LOADER, DBT, BOARD = (f"{name}@p.iam.gserviceaccount.com" for name in ("loader", "dbt", "board"))
ANA, BOB = "ana@example.com", "bob@example.com"


class Team:
    def __init__(self, scene, cli):
        self.scene, self.cli, self.random = scene, cli, Random(7)
        self._events, self._tables, self._count = [], {}, 0

    def daily(self, name, rows=10_000, days=range(30, -1, -1), clock="04:00", write=None, **more):
        """Gives the rows of each day's load."""
        self._tables.setdefault(name, (40 * rows, at("00:00", 400), at(clock, days[0] + 1)))
        loads = {day: round(self.random.gauss(rows, 0.05 * rows)) for day in days}
        for day, added in loads.items():
            (write or self.load)(name, at(clock, day), added, **more)
        return loads

    def load(self, name, when, rows, user=LOADER, size=None, mode="WRITE_APPEND", **more):
        options = {"destinationTable": reference(name), "writeDisposition": mode}
        figures = {"outputRows": str(rows), "outputBytes": str(size or 100 * rows)}
        resource = job("load", options, figures, when - MINUTE, **more)
        self._add(when, name, lambda held: held * (mode == "WRITE_APPEND") + rows, resource, user)

    def write_from_elsewhere(self, name, when, rows):
        """Its job runs in a project whose jobs are not read."""
        self.load(name, when, rows)
        self._events[-1][4]["jobReference"]["projectId"] = "elsewhere"

    def merge(self, name, when, rows, user=DBT, inputs=(), statement="MERGE", **more):
        more.setdefault("labels", {"dbt_invocation_id": f"{when:%j}"} if user == DBT else {})
        dml = {"inserted": max(rows, 0), "deleted": max(-rows, 0)}
        resource = query(name, when - MINUTE, *inputs, statement=statement, dml=dml, **more)
        is_written = rows and "error" not in more
        self._add(when, name, (lambda held: held + rows) if is_written else None, resource, user)

    def delete(self, name, when, rows, user=ANA):
        self.merge(name, when, -rows, user, [name], "DELETE")

    def create(self, name, when, rows, user=ANA, inputs=(), **more):
        """`rows` may be a function of those that it held."""
        resource = query(name, when - MINUTE, *inputs, **more)
        self._add(when, name, rows if callable(rows) else lambda _: rows, resource, user, anew=True)

    def drop(self, name, when, user=ANA):
        resource = query(name, when - MINUTE, statement="DROP_TABLE")
        self._add(when, name, lambda _: None, resource, user)

    def read(self, name, when, user, **more):
        resource = query("_results.anon", when - MINUTE, name, statement="SELECT", **more)
        self._add(when, name, None, resource, user)

    def _add(self, when, name, change, resource, user, anew=False):
        self._count += 1
        names = resource["jobReference"]
        names["jobId"] = names["jobId"] or f"job_{self._count}"
        self._events.append(
            (when, self._count, name, change, resource | {"user_email": user}, anew)
        )

    def until(self, now):
        due = sorted(event for event in self._events if event[0] <= now)
        self._events = [event for event in self._events if event[0] > now]
        for when, _, name, change, resource, anew in due:
            self.scene.job(resource)
            rows, created, _ = self._tables.get(name, (0, when, when))
            if change and change(rows) is None:
                del self._tables[name]
                self.scene.table(f"p.{name}")
                self.scene.drop(f"p.{name}")
            elif change:
                self._tables[name] = change(rows), when if anew else created, when

    def begin(self, first=30, last=3, clocks=("09:00",)):
        """Imports the snapshots of those days."""
        lines = [
            "snapshot_at,dataset_id,table_id,creation_time,last_modified_time,row_count,size_bytes"
        ]
        for now in (at(clock, day) for day in range(first, last - 1, -1) for clock in clocks):
            self.until(now)
            for name, (rows, created, modified) in self._tables.items():
                cells = now, *name.split("."), created, modified, rows, 100 * rows
                lines.append(",".join(map(str, cells)))
        (self.cli.folder / "past.csv").write_text("\n".join(lines))
        assert self.cli("history", "import", "past.csv", now=NOW).exit_code == 0

    def ask(self, now, *command):
        """The findings of `run`, or of another command, by table and check."""
        self.until(now)
        self.scene.set_clock(now)
        self.scene.tables(
            {"name": f"p.{name}", "rows": rows, "created": created, "modified": modified}
            for name, (rows, created, modified) in self._tables.items()
        )
        return by_table(self.cli.json(*command or ["run"], "--all", now=now)["findings"])

    def problems(self, now, *command):
        return problems(self.ask(now, *command))

    def agreed(self, now, name):
        """What a gate before the run, the run and the backtest after it all say of a table."""
        gate, run = self.problems(now, "check", "--tables", name), self.problems(now)
        replayed = self.cli.json("backtest", now=now)["findings"]
        replayed = problems(by_table(f for f in replayed if f["at"] == now.isoformat()))
        said = [
            [_gist(f) for key, f in own.items() if key[0] == name] for own in (gate, run, replayed)
        ]
        assert said[0] == said[1] == said[2]
        return [finding for key, finding in run.items() if key[0] == name]


def by_table(findings):
    return {(f["table"].removeprefix("p."), f["check"]): f for f in findings}


def problems(findings):
    return {key: f for key, f in findings.items() if f["status"] in ("fail", "unknown")}


def _gist(finding):
    return [finding[key] for key in ("check", "severity", "message")], finding.get(
        "context", {}
    ).get("job")
