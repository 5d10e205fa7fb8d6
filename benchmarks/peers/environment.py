"""A virtual environment for each peer, which shares nothing with fedgrove's.

python benchmarks/peers/environment.py FOLDER [PEER ...]
"""

import subprocess
import sys
from pathlib import Path

DRIVERS = Path(__file__).resolve().parent
CONSTRAINTS = DRIVERS.parent.parent / "constraints.txt"

VERSIONS = {
    "nvflare": "2.9.0",
    "libauc": "2.0.1",
    "lifelines": "0.30.3",
    "scikit-survival": "0.28.0",
    "interpret-core": "0.7.8",
    "dpmm": "0.1.9",
}
BESIDES = {
    "nvflare": ("torch", "pandas", "scikit-learn"),
    "libauc": ("torch", "pandas", "scikit-learn", "scipy", "tqdm"),
    "lifelines": ("threadpoolctl",),
}
"""What a peer or its driver imports, and the peer does not bring."""
WITHOUT_DEPENDENCIES = {"libauc"}
"""LibAUC also asks for vision and graph libraries, which its losses and optimizers never import."""

# FLARE probes a private address and briefly listens on every interface. Here there is only one.
ON_LOOPBACK_ONLY = (
    *("unshare", "--map-root-user", "--net"),
    *("sh", "-c", 'ip link set lo up && exec "$@"', "sh"),
)


def python_of(folder: Path, peer: str) -> Path:
    return folder.absolute() / peer / "bin" / "python"


def create(folder: Path, *peers: str) -> None:
    """By default, for every peer."""
    for peer in peers or VERSIONS:
        own = ["--no-deps"] * (peer in WITHOUT_DEPENDENCIES) + [f"{peer}=={VERSIONS[peer]}"]
        subprocess.run([sys.executable, "-m", "venv", folder / peer], check=True)
        install = [python_of(folder, peer), "-m", "pip", "install", "--quiet", "-c", CONSTRAINTS]
        for packages in filter(None, (BESIDES.get(peer), own)):
            subprocess.run([*install, *packages], check=True, stdout=sys.stderr)


if __name__ == "__main__":
    create(Path(sys.argv[1]), *sys.argv[2:])
