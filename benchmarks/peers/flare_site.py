"""A FLARE client: the gradient and curvature of its own rows' log-likelihood, in each round."""

import sys
from pathlib import Path

import numpy as np
import nvflare.client as flare
from nvflare.app_common.np.constants import NPConstants


def main(folder: Path) -> None:
    flare.init()
    rows = np.load(folder / f"{flare.get_site_name()}.npz")
    x, y = rows["x"], rows["y"][:, None]
    while flare.is_running():
        weights = flare.receive().params[NPConstants.NUMPY_KEY]
        risk = 1 / (1 + np.exp(-x @ weights))
        derivatives = {"gradient": x.T @ (y - risk), "hessian": x.T @ (risk * (1 - risk) * x)}
        flare.send(flare.FLModel(params=derivatives, meta={"NUM_STEPS_CURRENT_ROUND": len(x)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
