"""An OMOP database, read by one query. `source` is the way in."""
