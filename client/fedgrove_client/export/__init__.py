"""A fitted model as a file that runs without Python: a calculator, SQL or PMML."""
