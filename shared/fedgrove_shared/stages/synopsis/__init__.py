"""The two rounds of a `describe` run, which release a synopsis."""
