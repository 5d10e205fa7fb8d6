"""REDCap exports, raw or labelled.

`read_export` gives each cell its meaning, `unify` heads the columns as the study does, and
`join_rows` makes records of each person's events and instruments.
"""

from fedgrove_client.tables.readers.redcap.export import read_export
from fedgrove_client.tables.readers.redcap.headings import (
    RECORD_ID,
    field_names,
    has_occasions,
    raw_heading,
    record_id_position,
    redcap_columns,
    spellings_of,
    unify,
    wanted_headings,
)
from fedgrove_client.tables.readers.redcap.joining import join_rows

__all__ = [
    "RECORD_ID",
    "field_names",
    "has_occasions",
    "join_rows",
    "raw_heading",
    "read_export",
    "record_id_position",
    "redcap_columns",
    "spellings_of",
    "unify",
    "wanted_headings",
]
