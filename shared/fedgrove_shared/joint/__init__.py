"""The `joint` method: what both sides need of it."""
