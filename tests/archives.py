"""Opening the archives of what earlier releases stored."""

import json
import tarfile

import pandas as pd

from consortium import fedgrove
from end_to_end.format_1.keys import COORDINATOR_KEYS, key_text, seed_of


def unpack(path, folder, part=""):
    with tarfile.open(path) as archive:
        for entry in archive:
            if entry.name.startswith(part):
                content = archive.extractfile(entry).read()
                file = folder / entry.name
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content.replace(b"@FOLDER@", folder.as_posix().encode()))
    return folder / part


def unpack_deployment(path, folder, sites, version):
    """With the private keys put back, as that format held them."""
    folder = unpack(path, folder, "deployment")
    for site in sites:
        secrets = {"format": version, "name": site, "seed": seed_of(site).hex()}
        (folder / site / "keys").mkdir()
        (folder / site / "keys/secrets.json").write_text(json.dumps(secrets))
    for name in COORDINATOR_KEYS:
        file = folder / f"hub/keys/{name}.pem"
        file.write_bytes(key_text(name) + file.read_bytes())
    for file in folder.glob("*/keys/*"):
        file.chmod(0o600)
    return folder


def predicted(model, table, folder):
    fedgrove("predict", model, table, "--out", folder / "risks.csv", "--overwrite")
    return pd.read_csv(folder / "risks.csv", index_col="id")


def assert_same(found, expected_file):
    expected = pd.read_csv(expected_file, index_col="id")
    pd.testing.assert_frame_equal(found, expected, rtol=0, atol=1e-9)
