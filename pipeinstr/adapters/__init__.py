"""What to time in each known library. Python imports `table` and `plugins` as it starts, so this stays empty."""
