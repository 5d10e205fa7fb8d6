"""The `joint` method at the coordinator."""
