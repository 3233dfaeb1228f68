"""Random stories of faults and repairs in one table, with its true rows kept beside it.

python -m tests.checks.account.stories [--stories 5000] [--seed 0]

The snapshots go through the product's history, checks and incidents. No finding is scripted.
"""

import argparse
import random
from collections import Counter

from airflow_bqmeta.model.findings import Status
from tests.builders import backtest
from tests.checks.account.tables import KINDS, Table, at

QUIET_DAYS = 22  # before the first fault, since what a table does from the start is a habit
UNTRUE, PASSED, BLAMED, MISSED = (
    "recovered with a sure fault",
    "passed a gate with an open error",
    "an error on a sound table",
    "new damage that is no error",
)


class Story:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.table = Table(
            rng.choice(KINDS),
            past=rng.choice([20, 45, 90]),
            load=rng.choice([800, 10_000, 2_000_000]),
            noise=rng.choice([0.005, 0.02, 0.05]),
            seed=seed,
        )
        self.true = {day: self.table.rows(day) for day in self.table.slices}
        self.events, self.broken, self.sound, self.new_faults = [], set(), set(), set()
        self._stopped, self._waiting, self._last = 0, {}, self.lose
        self.days = rng.randint(130, 400) if rng.random() < 0.1 else rng.randint(40, 90)
        pace = rng.choice([0.03, 0.1, 0.3]) * min(1, 90 / self.days)
        for day in range(self.days):
            event = self._event() if day >= QUIET_DAYS and rng.random() < pace else None
            is_at_night = rng.random() < 0.5  # then one snapshot shows it together with the load
            if event and is_at_night:
                self._happen(event, at(day, 3))
            self._load(day)
            self._look(day, 9)
            if event and not is_at_night:
                self._happen(event, at(day, 14))
                self._look(day, 15)

    def _event(self):
        faults = [self.lose, self.lose, self.double, self.stop, self._last]
        return self.rng.choice([*faults, self.repair, self.repair, self.repair, self.repair_half])

    def _happen(self, event, when):
        before = self.table.rows()
        event(when)
        self._last = event if event in (self.lose, self.double) else self._last
        self.events.append((when, event.__name__, before, self.table.rows()))

    def _some_days(self):
        days, rng = sorted(self.table.slices), self.rng
        if self.table.kind == "plain" or len(days) < 5:
            return days
        return rng.choice([days, days[:-1], days[-4:], rng.sample(days[1:], 1), days[1::2]])

    def lose(self, when):
        share = self.rng.choice([0, 0.01, 0.3, 0.6, 0.8])
        self._write(when, {day: share * self.table.rows(day) for day in self._some_days()})

    def double(self, when):
        self._write(when, {day: 2 * self.table.rows(day) for day in self._some_days()})

    def stop(self, _):
        self._stopped = self.rng.choice([1, 2, 5, 20, 130])

    def repair(self, when):
        self.true |= self._waiting
        self._stopped, self._waiting = 0, {}
        self._write(when, self.true)

    def repair_half(self, when):
        self._write(when, {day: (self.table.rows(day) + n) // 2 for day, n in self.true.items()})

    def _write(self, when, rows_by_day):
        changed = {day: int(n) for day, n in rows_by_day.items() if int(n) != self.table.rows(day)}
        if changed:
            self.table.write(when, changed)

    def _load(self, day):
        """A loader that was stopped catches up."""
        self._waiting[day - 1] = self.table.usual()
        if self._stopped:
            self._stopped -= 1
            return
        self.true |= self._waiting
        self._write(at(day), self._waiting)
        self._waiting = {}

    def _look(self, day, hour):
        table, true, now = self.table, self.true, at(day, hour)
        was_sound = table.snapshots and table.snapshots[-1].at in self.sound
        table.look(day, hour)
        if table.kind == "plain":
            off = abs(table.rows() / sum(true.values()) - 1)
        else:
            off = max(abs(table.rows(own) / rows - 1) for own, rows in true.items())
        if self._waiting or off > 0.15:
            self.broken.add(now)
            self.new_faults |= {now} if was_sound and off > 0.15 else set()
        elif not off:
            self.sound.add(now)

    def wrongs(self):
        """Each kind of wrong result, with the snapshots that have it."""
        told, gate = self.table.told(), backtest(self.table.snapshots, None, None, "d.*", gate=True)
        errors = _errors(told.findings)
        found = {
            UNTRUE: told.recovered_at & self.broken,
            PASSED: told.open_errors_at - _errors(gate),
            BLAMED: errors & self.sound,
            MISSED: self.new_faults - errors,
        }
        return {kind: sorted(times) for kind, times in found.items() if times}


def _errors(findings):
    return {f.at for f in findings if f.status is Status.FAIL and f.severity == "error"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stories", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    asked, counts = parser.parse_args(), Counter()
    for seed in range(asked.seed, asked.seed + asked.stories):
        story = Story(seed)
        wrongs = story.wrongs()
        counts.update([*wrongs], days=story.days, events=len(story.events))
        for kind, times in wrongs.items():
            print(f"seed {seed}, {story.table.kind}: {kind}, at {times[0]:%F %R}", flush=True)
    print(f"{asked.stories} stories:", dict(counts))


if __name__ == "__main__":
    main()
