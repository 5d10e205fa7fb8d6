"""NVIDIA FLARE's Newton-Raphson logistic recipe, in its simulator.

    python flare_job.py FOLDER

FOLDER holds SITE.npz for each site, with `x` (a constant, then the features) and `y`. The final
weights go to FOLDER/weights.npy.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
from nvflare.app_common.np.recipes.lr.fedavg import FedAvgLrRecipe
from nvflare.recipe import SimEnv

ROUNDS = 5


def main(folder: Path) -> None:
    files = sorted(folder.glob("*.npz"))
    recipe = FedAvgLrRecipe(
        min_clients=len(files),
        num_rounds=ROUNDS,
        num_features=np.load(files[0])["x"].shape[1] - 1,
        train_script=str(Path(__file__).with_name("flare_site.py")),
        train_args=str(folder),
    )
    workspace = folder / "workspace"
    recipe.execute(SimEnv(clients=[file.stem for file in files], workspace_root=str(workspace)))
    (weights,) = workspace.rglob("weights.npy")
    shutil.copy(weights, folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
