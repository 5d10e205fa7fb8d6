"""The peers' own virtual environment, which shares nothing with fedgrove's."""

import subprocess
import sys
from pathlib import Path

DRIVERS = Path(__file__).resolve().parent
CONSTRAINTS = DRIVERS.parent.parent / "constraints.txt"
FLARE, LIBAUC = "nvflare==2.9.0", "libauc==2.0.1"
# LibAUC also asks for vision and graph libraries, which its losses and optimizers never import.
LIBAUC_NEEDS = ("pandas", "scikit-learn", "scipy", "tqdm")

# FLARE probes a private address and briefly listens on every interface. Here there is only one.
ON_LOOPBACK_ONLY = (
    *("unshare", "--map-root-user", "--net"),
    *("sh", "-c", 'ip link set lo up && exec "$@"', "sh"),
)


def python_of(environment: Path) -> Path:
    return environment.absolute() / "bin" / "python"


def create(environment: Path) -> None:
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    install = [python_of(environment), "-m", "pip", "install", "--quiet", "-c", CONSTRAINTS]
    for packages in (["torch"], [FLARE, *LIBAUC_NEEDS], ["--no-deps", LIBAUC]):
        subprocess.run([*install, *packages], check=True, stdout=sys.stderr)
