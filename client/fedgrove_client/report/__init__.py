"""A site's own report, and the other files with which it ends a run."""
