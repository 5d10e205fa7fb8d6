"""From a file or a database to a `Sheet` of cells. `formats` chooses the reader."""
