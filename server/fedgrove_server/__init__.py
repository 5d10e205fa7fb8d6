"""The coordinator: shared nodes, rounds and the report. It never reads a record."""
