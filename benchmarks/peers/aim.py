"""AIM (McKenna and others, 2022) from dpmm, on pooled rows, with the library's defaults.

    python aim.py STUDY TABLE OUT SEED

It gets the study's ranges and levels for nothing, and fedgrove's default ε and δ. It writes so many
made-up people that their own sampling adds little to its error.
"""

import sys
import tomllib
from pathlib import Path

import pandas as pd
from dpmm.pipelines import AIMPipeline

ROWS = 50_000


def main(study_file: str, table_file: str, out: str, seed: str) -> None:
    study = tomllib.loads(Path(study_file).read_text())
    variables = study["features"] | study["outcomes"]
    table = pd.read_csv(table_file, dtype=str)[list(variables)]
    domain = {}
    for name, declared in variables.items():
        if declared["type"] == "number":
            table[name] = table[name].astype(float)
            domain[name] = dict(zip(("lower", "upper"), declared["range"], strict=True))
        else:
            domain[name] = {"categories": sorted(table[name].unique())}
    pipeline = AIMPipeline(epsilon=4, delta=1e-6, n_jobs=1)
    pipeline.fit(table, domain, random_state=int(seed))
    pipeline.generate(ROWS, random_state=int(seed)).to_csv(out, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
