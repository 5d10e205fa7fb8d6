"""The `joint` method at a site."""
