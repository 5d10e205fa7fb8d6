"""A site as a service: its folder, what its operator approved, and its connection."""
