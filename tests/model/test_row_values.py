"""A job's error keeps the parts that we know, and loses all that could be a row's value."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_bqmeta.bigquery.errors import error_text
from airflow_bqmeta.model.row_values import mask_values

READING = "Error while reading data, error message: "
JSON = f"{READING}JSON parsing error in row starting at position 43: "
COLUMN = (
    "; line_number: 2 byte_offset_to_start_of_line: 31 column_index: 1 "
    'column_name: "age" column_type: INT64'
)
# Each § is the value. What stands in «» is not passed on, and shows as one mask.
SHAPES = [
    f"{READING}Could not parse '«§»' as INT64 for field age «(position 3) with message 'Unable'»",
    f'{READING}Unable to parse{COLUMN} value: "«§»" File: gs://lake/2026/a.csv',
    f"{READING}Invalid date: «'§'»{COLUMN} «value: \"§\"»",
    f"{JSON}Could not convert value «'§'» to integer. Field: user.age; Value: «§»",
    f"{JSON}Could not convert value to string. Field: name; Value: «§»",
    f"{JSON}Could not parse '«§»' as a timestamp. «Required format is YYYY-MM-DD. Value: §»",
    "Bad int64 value: «§»",
    "Query error: Bad double value: «§» at [3:1]",
    "Query error: «no plan for §» at [3:1]",
    'Invalid datetime string «"§"»',
    'Failed to parse input string «"§"»',
    "Could not parse «§» as a TIMESTAMP",
    'Could not cast literal «"§"» to type DATE at [1:8]',
    "division by zero: «§»",
    'Syntax error: «Unexpected string literal "§"» at [1:9]',
    "Not found: URI gs://lake/customer=«§/a.csv»",
    "400 Bad int64 value: «§; reason: invalidQuery»",
    "BigQuery job a_1 failed: {'reason': 'invalid', 'message': 'Bad int64 value: «§'}»",
    'java.lang.NumberFormatException: For input string: «"§"»',
    "org.embulk.spi.DataException: Invalid record at line 39: «§»",
    "com.example.NewException: «§ was refused»",
    "java.sql.SQLException: Incorrect integer value: «'§'» for column 'age' at row 7",
    "Duplicate entry «'§' for key 'PRIMARY'»",
    "«no plan for §»",
    "«§»",
]
NO_VALUE = [
    f"{READING}CSV processing encountered too many errors, giving up. Rows: 25; errors: 1; "
    "max bad: 0; error percent: 0",
    f"{READING}Error detected while parsing row starting at position: 516. Error: Data between "
    'close double quote (") and field separator.',
    f"{JSON}No such field: user.nickname.",
    "Error while reading table: p.raw.orders, error message: CSV table references column position "
    f"17, but line contains only 14 columns.{COLUMN}",
    "Provided Schema does not match Table p:raw.orders. Field id has changed type from INTEGER to "
    "STRING",
    "Provided Schema does not match Table p:raw.orders. Cannot add fields (field: note)",
    "Not found: Table p:raw.orders was not found in location US",
    "Access Denied: Project p: User does not have bigquery.jobs.create",
    "Access Denied: Table (an excluded table): User does not have permission",
    "Quota exceeded: Your table exceeded quota for imports or query appends per table",
    "Unrecognized name: zip; Did you mean zipcode? at [1:8]",
    "its transaction was rolled back: Required field id cannot be null",
    "Table 'shop.orders' doesn't exist",
]


def with_value(shape, value):
    return shape.replace("«", "").replace("»", "").replace("§", value)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_known_parts_stay_and_the_rest_goes(shape):
    known = "***".join(shape.replace("»", "«").split("«")[::2])
    for value in ("Ann Lee", 'O\'Neil, "Bo"\nSmith', "山田", "ann@example.com", "4111 1111", "7"):
        assert mask_values(with_value(shape, value)) == known


@pytest.mark.parametrize("error", NO_VALUE)
def test_an_error_with_no_value_stays_whole(error):
    assert mask_values(error) == error


def test_an_address_is_not_taken_for_a_fields_name():
    assert mask_values(f"{JSON}No such field: ann.lee@example.com.") == f"{JSON}***"


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ("no plan for Ann", "BigQuery's reason is invalidQuery: ***"),
        ("no plan for Ann at [2:1]", "BigQuery's reason is invalidQuery: *** at [2:1]"),
        (None, "BigQuery's reason is invalidQuery"),
        ("Required field id cannot be null.", "Required field id cannot be null"),
    ],
)
def test_the_reason_stands_for_an_error_that_is_not_known(message, text):
    assert error_text("invalidQuery", message) == text


# No shape has these letters, so any of them in the result came from the value.
SECRET = "ЖЩЮ"
PIECES = [*SECRET, *"'\"`\\\n ;:.,()[]{}=@*", "' as INT64 ", " File: ", "Error: ", "'s ", " at "]
VALUES = st.lists(st.sampled_from(PIECES)).map("".join)


@settings(max_examples=1000, derandomize=True)
@given(st.sampled_from([*SHAPES, *(f"{e} §" for e in NO_VALUE)]), VALUES, st.integers(0, 300))
def test_no_value_gets_through_even_when_cut_short(shape, value, cut):
    whole = with_value(shape, value)
    for error in (whole, whole[:cut]):
        assert set(SECRET).isdisjoint(mask_values(error))


@pytest.mark.parametrize("piece", ["a", "1 ", "'", "a.", "Could not parse ", ".", "Query error: "])
def test_an_error_that_quotes_a_huge_row_is_cut_short(piece):
    assert len(error_text("invalid", piece * 100_000)) <= 400
