"""Where a converted policy differs in meaning from its tblmonit file."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from airflow_bqmeta.model.wording import listed
from airflow_bqmeta.policy.tblmonit.model import Dataset, TableList, Thresholds
from airflow_bqmeta.policy.tblmonit.regexes import as_glob

_EXAMPLES = 3


def differences(tables: TableList) -> Iterator[str]:
    """A sentence for each difference that this file runs into, with the entries that do."""
    yield (
        "Every other table of these projects gets the learned checks, and the listed ones get "
        "growth and presence too. Use `exclude`, or turn a check `off`, to watch only the list."
    )
    for text, names in _cases(tables):
        if found := list(dict.fromkeys(names)):
            shown = listed(found, most=_EXAMPLES)
            yield f"{text} ({''.join(filter(str.isprintable, shown))})."


def _cases(tables: TableList) -> Iterator[tuple[str, Iterable[str]]]:
    exact = [
        (d, f"{d.id.strip('^$')}.{name}", it) for d in tables.datasets for name, it in d.tables
    ]
    regexes = [(d, f"'{r.text}' in '{d.id}'", it) for d in tables.datasets for r, it in d.patterns]
    both = exact + regexes
    yield (
        "`by` remembers a miss: it fails past midnight until the table is written, where "
        "tblmonit passes until that day's TimeThreshold",
        (name for _, name, it in both if it.by is not None),
    )
    yield (
        "A table that is named in full and missing fails `presence`, even before its deadline",
        (name for _, name, it in exact if it.by is not None and not it.date_for_shards),
    )
    yield (
        "While the day's shard is not due, or is missing, `max_age` looks at the newest shard",
        (name for _, name, it in both if it.date_for_shards and it.max_age),
    )
    yield (
        "`prefix_*` also takes in plain tables whose names start with that prefix",
        (name for _, name, it in exact if it.date_for_shards and not name[-1].isalnum()),
    )
    yield (
        "A prefix that ends in a digit makes no family here, so these shards are NOT checked",
        (name for _, name, it in exact if it.date_for_shards and name[-1].isdigit()),
    )
    yield (
        "These fail for never having existed only in tblmonit; here a pattern that matches no "
        "table is a warning",
        (name for dataset, name, it in exact if not _is_named_in_full(dataset, name, it)),
    )
    yield (
        "Shards under a pattern with no DateForShards are judged by the newest one, where "
        "tblmonit looks for the bare prefix",
        (name for _, name, it in regexes if not it.date_for_shards),
    )
    yield (
        "A regex that picks shards by their date takes in their family while it picks the newest",
        (r.text for d in tables.datasets for r, _ in d.patterns if _names_digits(r.text)),
    )
    yield (
        "Where two patterns give a table the same key, the later rule wins; tblmonit applies both",
        _overlaps(tables),
    )
    yield (
        "A family has one `shard`, so only the last DateForShards given for it is kept",
        _twice_dated(exact),
    )


def _names_digits(regex: str) -> bool:
    """Beyond the usual spellings of any date, which are rewritten."""
    rest = re.sub(r"(?:20)?(?:\\d|\[0-9\])(?:\{[68]\}|\+)", "", regex)
    return re.search(r"\\d|\d", rest) is not None


def _is_named_in_full(dataset: Dataset, name: str, limits: Thresholds) -> bool:
    one_dataset = not dataset.regex or "*" not in (as_glob(dataset.id) or "*")
    return one_dataset and not (limits.date_for_shards and name[-1].isalnum())


def _overlaps(tables: TableList) -> Iterator[str]:
    """The projects in which a pattern may meet a table that has other limits too."""
    by_project: dict[str, set[Thresholds]] = defaultdict(set)
    for dataset in tables.datasets:
        named = (it for _, it in dataset.tables if dataset.regex or it.date_for_shards)
        by_project[dataset.project].update(named, (it for _, it in dataset.patterns))
    flexible = dict.fromkeys(dataset.project for dataset in tables.datasets if dataset.regex)
    return (project for project in flexible if len(by_project[project]) > 1)


def _twice_dated(exact: list[tuple[Dataset, str, Thresholds]]) -> Iterator[str]:
    first: dict[tuple[str, str], str] = {}
    for dataset, name, (shard, *_) in exact:
        if shard and first.setdefault((dataset.project, name), shard) != shard:
            yield name
