"""Train one prediction model across sites that cannot pool their records."""
