"""Sources and the models that read them, written by a test and seen by snapshots."""

import random

from airflow_bqmeta.model.findings import Status
from airflow_bqmeta.model.names import TableRef
from airflow_bqmeta.policy.dbt.model import Manifest
from tests.builders import LONG_AGO, backtest, policy, snapshot, table
from tests.checks.account.tables import Told, at, day_of

WEEK = (1, 1.05, 0.95, 1, 1.2, 0.6, 0.5)


def ref(name):
    return TableRef("p", *name.split("."))


class Warehouse:
    def __init__(self, inputs, seed=1):
        self.rng, self.tables, self.snapshots = random.Random(seed), {}, []
        graph = {ref(name): [*map(ref, own)] for name, own in inputs.items()}
        self.manifest = Manifest("manifest.json", [], graph)

    def busy(self, day, rows=10_000):
        """The rows of a business that swings, so that a table's own range is wide."""
        return int(rows * WEEK[day % 7] * self.rng.lognormvariate(0, 0.15))

    def rows(self, name):
        return self.tables[name].rows if name in self.tables else 0

    def hold(self, name, when, rows, *, is_remade=False):
        self.tables[name] = table(name, when, int(rows), when if is_remade else LONG_AGO)

    def add(self, name, when, rows):
        self.hold(name, when, (self.rows(name) or 500_000) + rows)

    def look(self, day, hour=9):
        self.snapshots.append(snapshot(at(day, hour), *self.tables.values()))

    def told(self, *rules, accepted=None, **keys):
        own = policy(*rules, **keys).model_copy(update={"manifests": (self.manifest,)})
        return Seen(backtest(self.snapshots, own, accepted=accepted), own)


class Seen(Told):
    def of(self, name, day):
        own = (f for f in self.findings if f.ref == ref(name) and f.check == "growth")
        return [finding for finding in own if day_of(finding.at) == day][-1]

    def own_errors(self, name):
        own = (f for f in self.findings if f.ref == ref(name) and f.status is Status.FAIL)
        errors = (f for f in own if f.severity == "error" and "upstream" not in (f.context or {}))
        return sorted({day_of(finding.at) for finding in errors})
