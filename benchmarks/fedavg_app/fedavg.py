"""The least that stock Flower must do: no evaluation rounds, no tuning, no secure aggregation.

Each SuperNode's `arrays` setting names a file with its ready-made design matrix and labels.
"""

import json
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

server = ServerApp()
client = ClientApp()


@client.train()
def train(message, context):
    with np.load(context.node_config["arrays"]) as site:
        x, y = site["x"], site["y"]
    (weights,) = message.content["arrays"].to_numpy_ndarrays()
    for _ in range(10):
        weights = weights - 0.5 * x.T @ (1 / (1 + np.exp(-x @ weights)) - y) / len(y)
    content = {"arrays": ArrayRecord([weights]), "metrics": MetricRecord({"num-examples": len(y)})}
    return Message(RecordDict(content), reply_to=message)


@server.main()
def main(grid, context):
    config = context.run_config
    sites, start = config["sites"], ArrayRecord([np.zeros(config["columns"])])
    while len(list(grid.get_node_ids())) < sites:
        time.sleep(0.1)
    strategy = FedAvg(fraction_evaluate=0.0, min_train_nodes=sites, min_available_nodes=sites)
    began = time.monotonic()
    result = strategy.start(grid, start, num_rounds=config["rounds"])
    figures = {"seconds": time.monotonic() - began, "rounds": len(result.train_metrics_clientapp)}
    Path(config["out"]).write_text(json.dumps(figures))
