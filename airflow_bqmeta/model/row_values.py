"""Keeps the values of rows out of a job's error, by passing on only the messages that we know."""

import re
from functools import cache

MASK = "***"
EXCLUDED = "an excluded table"  # in place of its name
LONGEST_READ = 10_000  # characters; an error can quote a whole row

_PARTS = {
    "NAME": rf"(?:(?>[\w.$:-]*[\w*])(?![@+])|\({EXCLUDED}\))",  # not the start of an address
    "TYPE": (
        r"(?i:int(?:64|eger)?|float(?:64)?|double|(?:big)?numeric|bool(?:ean)?|string|bytes"
        r"|timestamp|datetime|date|time|json|geography|interval|record|nullable|required|repeated)\b"
    ),
    "PATH": r"gs://[\w./*-]+=?",  # after `=`, a path holds the value of a partition's column
    "COLUMN": (
        r"; line_number: \d+ byte_offset_to_start_of_line: \d+ column_index: \d+ "
        r'column_name: "[\w.]+" column_type: [A-Z0-9]+'
    ),
}
# What BigQuery, its client, Airflow, Java and we put before a message.
_OPENINGS = (
    "[45][0-9]{2} (?=[A-Z])|its transaction was rolled back(?:: |$)",
    r"""BigQuery job <NAME> failed: \{'reason': '\w+', (?:'location': '\w+', )?'message': ['"]""",
    "Error while reading (?:data|table: <NAME>), error message: ",
    r"JSON parsing error in row starting at position \d+: ",
    r"Error detected while parsing row starting at position: \d+\. Error: ",
    r"Provided Schema does not match Table <NAME>\. ",
    "Query error: |Invalid value: (?=Table )|Failed to parse JSON: ",
    r"(?:[a-z]\w*\.){2,}[A-Z][\w$]*(?:Exception|Error)(?:: |$)",
)
# Each § may hold a value. So may whatever follows a message.
_MESSAGES = (
    # Loads
    r"(?:CSV|JSON) (?:table|processing) encountered too many errors, giving up"
    r"(?:\. Rows: \d+; errors: \d+(?:; max bad: \d+; error percent: \d+)?)?",
    r"CSV table references column position \d+, but line contains only \d+ columns\.?(?:<COLUMN>)?",
    r"Too many values in (?:line|row)|Missing close (?:double )?quote(?: character)?",
    r"Data between close (?:double )?quote (?:character )?\(.\) and field separator",
    r"Bad character \(ASCII \d+\) encountered|Parser terminated before end of string",
    "Could not parse '§' as (?:an? )?<TYPE>(?: for field <NAME>)?",
    'Unable to parse<COLUMN> value: "§"(?: File: <PATH>$)?',
    r"Could not convert value§ to <TYPE>\. Field: <NAME>(?:; Value: |$)",
    "(?:No such|Missing required|Array specified for non-repeated) field: <NAME>",
    "Required (?:field|column value for column index:) <NAME> (?:cannot be null|is missing)",
    "Field <NAME> (?:has changed (?:type|mode) from <TYPE> to <TYPE>|is missing in new schema)",
    r"Cannot add (?:required )?fields (?:to an existing schema\. )?\(field: <NAME>\)",
    "Some rows belong to different partitions|Incompatible table partitioning specification",
    # Queries
    r"Invalid record at line \d+: ",  # Embulk's, which the next would take for a type
    "(?:Bad|Invalid) <TYPE>(?: value| string)?:? §<COLUMN>",
    "Could not cast literal § to type <TYPE>",
    "Could not parse § as an? <TYPE>$",
    "Failed to parse input string |division by zero|<TYPE> overflow|Syntax error|Assertion failed",
    r"Unrecognized name: <NAME>(?:; Did you mean <NAME>\?)?|Name <NAME> not found inside <NAME>",
    "Column name <NAME> is ambiguous|Column <NAME> is not present in table <NAME>",
    r"No matching signature for (?:operator|(?:aggregate )?function) [\w=<>!+*/-]+",
    "Value has type <TYPE> which cannot be inserted into column <NAME>, which has type <TYPE>",
    r"Inserted row has wrong column count; Has \d+, expected \d+",
    "Scalar subquery produced more than one element|Array index § is out of bounds",
    "UPDATE/MERGE must match at most one source row for each target row",
    "UPDATE or DELETE statement over table <NAME> would affect rows in the streaming buffer",
    "Cannot query over table '<NAME>' without a filter",
    "Could not serialize access to table <NAME> due to concurrent update",
    "Transaction is aborted due to concurrent update",
    # Any job
    "(?:Not found|Already Exists): (?:Table|Dataset|Function|URIs?|Uris) (?:<PATH>|<NAME>)"
    r"(?: was not found in location [\w-]+)?",
    "Access Denied(?:: (?:Table|Dataset|Project) <NAME>)?"
    r"(?:: (?:User does not have|Permission)(?: permission)?)?§\bbigquery\.[a-z]+\.[a-zA-Z]+",
    "(?:Quota exceeded|Exceeded rate limits|Resources exceeded during query execution)"
    "(?:: (?:Your (?:table|project|user) exceeded|too many|Not enough|The query could) [a-z ]+)?",
    r"Query exceeded limit for bytes billed: \d+|Response too large to return",
    "Job execution was cancelled(?:: (?:User requested cancellation|Job timed out))?",
    "An internal error occurred|The job encountered an (?:internal )?error during execution",
    # Embulk, and the databases behind it
    "For input string: |Failed to parse |Java heap space",
    "Unknown column '<NAME>'|Table '<NAME>' doesn't exist",
    'ERROR: (?:relation|column) "<NAME>" does not exist',
    r"Incorrect <TYPE> value: § for column '<NAME>' at row \d+$",
    "Connection (?:refused|reset|timed out)|(?i:read|connect) timed out",
    "Communications link failure|Access denied for user |Duplicate entry ",
    # Our own words, which a stored incident may hold
    "TROCCO reports an error|it reached TROCCO's time limit",
)
_PLACE_IN_SQL = r"\bat \[\d{1,6}:\d{1,6}\]$"
_PUNCTUATION = " .:;"


def mask_values(error: str, reason: str = "") -> str:
    """The parts of the error that we know, on one line, with MASK in place of the rest.

    `reason` is put before an error that is not known at all.
    """
    text = " ".join(error[:LONGEST_READ].split())
    openings = _compiled(f"(?:{'|'.join(_OPENINGS)})*").match(text)
    end, later = openings.end() if openings else 0, []
    for first, *rest in (message.split("§") for message in _MESSAGES):
        if found := _compiled(first).match(text, end):
            end, later = found.end(), rest
            break
    kept = text[:end]
    for part in (*later, _PLACE_IN_SQL):  # the last that fits, since a value may hold anything
        if found := _compiled(f"(.*)({part})").match(text, end):
            kept, end = kept + _masked(found[1]) + found[2], found.end()
    kept += _masked(text[end:])
    is_unknown = not kept or kept.lstrip(_PUNCTUATION).startswith(MASK)
    return ": ".join(filter(None, (reason * is_unknown, kept)))


def _masked(text: str) -> str:
    """Keeps the punctuation that parts it from our words."""
    if not (value := text.lstrip(_PUNCTUATION)):
        return text
    return f"{text.removesuffix(value)[:2]}{MASK}{' ' * text.endswith(' ')}"


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(re.sub("<([A-Z]+)>", lambda part: _PARTS[part[1]], pattern))
