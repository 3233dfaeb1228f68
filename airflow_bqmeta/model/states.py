"""A table's states as the rows of one array, which is how the checks take them."""

import numpy as np
from numpy.typing import NDArray

# One row per distinct state of a table, oldest first. Times are epoch seconds.
States = NDArray[np.int64]
SEEN = 0  # the first snapshot that saw this state; for an inferred one, its write time
MODIFIED = 1  # this and ROWS count the streaming buffer, where it was read
CREATED = 2  # 0 for a partition, and for a shard that is gone
ROWS = 3
SIZE = 4
SLICE = 5  # a slice's number; in a table's loads, a day's ordinal; 0 for a table as a whole
INFERRED = 6  # 1 when rebuilt from what BigQuery remembers, not seen by a snapshot
COLUMNS = 7

NO_STATES: States = np.empty((0, COLUMNS), np.int64)
