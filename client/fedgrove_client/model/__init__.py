"""A site's own fitted model, and the files that hold it."""
