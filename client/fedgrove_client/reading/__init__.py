"""From a file in any format to checked columns. `fedgrove_client.table` is the way in."""
