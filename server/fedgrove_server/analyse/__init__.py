"""The tables and the report of a protocol's analyses."""
