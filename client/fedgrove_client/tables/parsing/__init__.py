"""From one column's cells to its values or keys, by the study and the mapping."""
