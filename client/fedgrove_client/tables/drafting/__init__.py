"""A first study file, guessed from a table or from a folder of sites' tables."""
