"""Have release 0.2.0 write written.tar.xz, from synthetic rows.

    git worktree add ../fedgrove-0.2.0 048a10e
    pip install -e "../fedgrove-0.2.0[transformer]"          # in an environment of its own
    python tests/end_to_end/format_2/write.py ../fedgrove-0.2.0

The archive holds:

    studies/<case>.toml     each method with each outcome that it fits, with noise and without
    tables/                 what the sites held, and new patients
    runs/<case>/            the coordinator's model and site a's, from `simulate`
    answers/<case>/         what `predict` gave for site a's model, and for one from `adapt`
    deployment/             hub/ and a folder for each site: one run finished, one cut short
"""

import io
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

sys.path += [str(Path(sys.argv[1]) / "tests"), str(Path(sys.argv[1]) / "tests/end_to_end/format_1")]
from keys import COORDINATOR_KEYS, key_of, key_text, seed_of

from cohorts import mixed_study, mixed_table
from consortium import COORDINATOR, Consortium, fedgrove, write_study
from fedgrove_shared.methods import METHODS
from fedgrove_shared.study.definition import Study


def study_for(method, noise):
    settings = {"max_rounds": 4} if method == "transformer" else {}
    fields = mixed_study(noise).with_method(method, **settings).model_dump()
    able = METHODS[method].outcome_types
    outcomes = {name: kind for name, kind in fields["outcomes"].items() if kind["type"] in able}
    return Study.model_validate(fields | {"outcomes": outcomes, "cohort": {"where": "age <> 40"}})


def write_run(case, study):
    run, answers = Path("runs", case), Path("answers", case)
    file = write_study(study, Path(f"studies/{case}.toml"))
    fedgrove("simulate", file, "tables/pooled.csv", "--out", "whole")
    for model in ("coordinator/model", "sites/a/model"):
        shutil.copytree(Path("whole", model), run / model)
    fedgrove("adapt", run / "coordinator/model", "tables/newcomer.csv", "--out", "adapted")
    for name, model in (("own", run / "sites/a"), ("adapted", "adapted")):
        fedgrove("predict", model, "tables/patients.csv", "--out", answers / f"{name}.csv")
    shutil.rmtree("whole")
    shutil.rmtree("adapted")


def write_deployment(tables):
    folder, random = Path("deployment").absolute(), os.urandom

    class KnownKeys(Consortium):
        def enrol(self, name):
            with mock.patch("os.urandom", lambda n: seed_of(name) if n == 32 else random(n)):
                return super().enrol(name)

    with mock.patch("cryptography.hazmat.primitives.asymmetric.ec.generate_private_key") as new:
        new.side_effect = map(key_of, COORDINATOR_KEYS)
        consortium = KnownKeys(folder, tables)
    box = Path("box")
    consortium.finish_by_files(consortium.propose(study_for("joint", noise=True)), box)
    unfinished = consortium.propose(study_for("logistic", noise=False))
    for name in (COORDINATOR, *tables, COORDINATOR):
        consortium.exchange(name, unfinished, box)
    shutil.move(box, folder / "box")
    for site in tables:
        (folder / site / "keys/secrets.json").unlink()
    for name in COORDINATOR_KEYS:
        path = folder / COORDINATOR / f"keys/{name}.pem"
        path.write_bytes(path.read_bytes().removeprefix(key_text(name)))


def write_archive(path):
    """Without the logs, pages and pictures, which no later release reads."""
    files = (file for file in Path().rglob("*") if file.suffix not in (".html", ".svg", ".log"))
    with tarfile.open(path, "w:xz") as archive:
        for file in sorted(filter(Path.is_file, files), key=lambda file: (file.name, file)):
            content = file.read_bytes().replace(bytes(Path.cwd()), b"@FOLDER@")
            assert b"PRIVATE KEY" not in content
            entry = tarfile.TarInfo(file.as_posix())
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


if __name__ == "__main__":
    target = Path(__file__).absolute().with_name("written.tar.xz")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for part in ("studies", "tables", "deployment"):
            Path(part).mkdir()
        pooled = mixed_table((260, 180, 200, 160))
        pooled.to_csv("tables/pooled.csv", index=False)
        mixed_table((24,), seed=1).to_csv("tables/patients.csv", index=False)
        mixed_table((150,), seed=2).to_csv("tables/newcomer.csv", index=False)
        write_deployment({name: rows for name, rows in pooled.groupby("site") if name in "ab"})
        for method in METHODS:
            for sums in ("noise", "exact") if METHODS[method].private else ("exact",):
                write_run(f"{method}-{sums}", study_for(method, sums == "noise"))
        write_archive(target)
