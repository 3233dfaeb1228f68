"""Rows add up: each row that leaves a table, and each sure excess, is explained or else owed."""
