"""LibAUC on pooled rows: a linear model, the AUC-margin loss and PESG, with a grid of six.

    python libauc_grid.py SCORER STUDY TABLE OUT.csv OUTCOME:LEVEL...

Each task is "OUTCOME is at least LEVEL". A quarter of the labelled rows choose the setting, which
is then fitted to them all. All tasks train at once, which is LibAUC's quickest way. The columns
are those of SCORER's reference models.
"""

import runpy
import sys
import tomllib
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from libauc.losses import MultiLabelAUCMLoss
from libauc.optimizers import PESG

LEARNING_RATES, WEIGHT_DECAYS = (0.2, 0.8), (1e-3, 1e-2, 1e-1)
EPOCHS, BATCH_ROWS = 8, 128
VALIDATION_SHARE = 0.25


def fit(x: torch.Tensor, y: torch.Tensor, rate: float, decay: float) -> torch.nn.Module:
    """A blank in `y` is of neither class, and so adds nothing to its task's sums."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(x.shape[1], y.shape[1]), torch.nn.Sigmoid())
    # From random weights, a rare task's small gradients would take many more epochs.
    torch.nn.init.zeros_(model[0].weight)
    loss = MultiLabelAUCMLoss(num_labels=y.shape[1])
    optimizer = PESG(
        model.parameters(), loss, lr=rate, weight_decay=decay, epoch_decay=decay, verbose=False
    )
    for epoch in range(EPOCHS):
        if epoch in (EPOCHS // 2, 3 * EPOCHS // 4):
            optimizer.update_regularizer(decay_factor=10)
        for batch in torch.randperm(len(x)).tensor_split(-(-len(x) // BATCH_ROWS)):
            optimizer.zero_grad()
            # The loss is a mean over tasks. As a sum, a rate means what it would for one task.
            (y.shape[1] * loss(model(x[batch]), y[batch])).backward()
            optimizer.step()
    return model.requires_grad_(False)


def main(scorer_file: str, study_file: str, table_file: str, out: str, *tasks: str) -> None:
    torch.set_num_threads(1)  # quicker than two, on batches this small
    scorer = runpy.run_path(scorer_file)
    study, table = tomllib.loads(Path(study_file).read_text()), scorer["read_table"](table_file)
    x = torch.tensor(scorer["encode"](study, table), dtype=torch.float32)
    x -= x.mean(dim=0)
    y = torch.empty(len(table), len(tasks))
    for position, task in enumerate(tasks):
        outcome, level = task.rsplit(":", 1)
        values = torch.tensor(pd.to_numeric(table[outcome]).to_numpy(float))
        y[:, position] = torch.where(values.isnan(), torch.nan, values >= float(level))

    labelled = np.random.default_rng(0).permutation(np.flatnonzero(~y.isnan().all(dim=1)))
    validation, training = np.split(labelled, [int(VALIDATION_SHARE * len(labelled))])

    def validation_auc(setting: tuple[float, float]) -> float:
        risks = fit(x[training], y[training], *setting)(x[validation])
        columns = zip(y[validation].T.numpy(), risks.T.numpy(), strict=True)
        aucs = [
            scorer["auc"](true[~np.isnan(true)], risk[~np.isnan(true)]) for true, risk in columns
        ]
        print(f"rate {setting[0]}, decay {setting[1]}: validation AUC {np.nanmean(aucs):.4f}")
        return np.nanmean(aucs)

    best = max(product(LEARNING_RATES, WEIGHT_DECAYS), key=validation_auc)
    risks = fit(x[labelled], y[labelled], *best)(x)
    pd.DataFrame(risks.numpy(), table["id"], tasks).to_csv(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
