"""Answers that are read from a synopsis. They need no site, and cost no privacy."""
