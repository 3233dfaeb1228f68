"""Monitor BigQuery tables from their metadata. Imports nothing: Airflow loads this at start-up."""

__version__ = "0.2.0"
