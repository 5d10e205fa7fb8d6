"""A model as steps of plain arithmetic, which SQL, PMML and the calculator all run."""
