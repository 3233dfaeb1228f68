"""The changes of a table that jobs show to be no load of its pipeline."""

from enum import Enum, auto
from typing import NamedTuple

from airflow_bqmeta.model.accounts import Debt, Move
from airflow_bqmeta.model.table_jobs import Act


class Deed(Enum):
    ADDED = auto()  # by hand
    REBUILT = auto()  # likewise, and it kept nine tenths of its rows
    REPEATED = auto()  # a load ran twice
    TOOK_BACK = auto()  # the rows of that


class OneOff(NamedTuple):
    deed: Deed
    act: Act  # of TOOK_BACK, the load that ran twice
    seen: int  # the snapshot that showed it
    before: int  # the table's rows
    after: int
    is_apart: bool = True  # or else it is judged with the loads, since it may be a part of one
    is_alone: bool = False  # by hand, and no load came with it or was due

    @property
    def is_by_hand(self) -> bool:
        return self.deed in (Deed.ADDED, Deed.REBUILT)

    def explains(self, debt: Debt) -> bool:
        """Rows that doubled by hand are still damage."""
        if debt.seen != self.seen or debt.move is Move.GAP:
            return False
        if debt.owed < 0:
            return self.is_by_hand and not debt.is_sure
        if self.deed is Deed.TOOK_BACK:
            return self.before - self.after <= 1.1 * self.act.run.added
        return self.deed is Deed.REBUILT
