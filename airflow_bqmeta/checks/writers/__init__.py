"""What jobs show of a table: who wrote it, and whether that was a pipeline's work."""
