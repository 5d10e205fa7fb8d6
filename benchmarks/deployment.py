"""Time a deployed study, and 20 rounds of FedAvg on stock SuperNodes with the same sites.

    python benchmarks/deployment.py STUDY TABLE [--sites 10] [--fedavg-rounds 20]

TABLE is a CSV file with the study's site column. Every party is a process on this machine, over
TLS. fedgrove's time is that of the `coordinator run` command, with noise, secure aggregation,
evaluation and reports. FedAvg's is that of its training rounds alone.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from consortium import Consortium, direct_environment
from fedgrove_client.tables.reader import read_sites
from fedgrove_shared.study_file import load_study
from stock_flower import stock_flower


def cpu_seconds(consortium):
    """So far, on Linux."""
    stats = (Path(f"/proc/{own.pid}/stat").read_text() for own in consortium.processes.values())
    ticks = sum(int(field) for stat in stats for field in stat.rpartition(")")[2].split()[11:13])
    return ticks / os.sysconf("SC_CLK_TCK")


def time_fedgrove(consortium, study):
    run = consortium.propose(study)
    began = time.monotonic()
    consortium.start().wait_for_sites()
    print(f"Starting the coordinator and all sites: {time.monotonic() - began:.1f} s")
    seconds = []
    for label in ("first run", "second run"):
        command = ["fedgrove", "coordinator", "run", consortium.hub, run.plan_file]
        began, marks = time.monotonic(), []
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=direct_environment()) as own:
            while own.poll() is None:
                if len(run.checkpoints) > len(marks):
                    marks.append(cpu_seconds(consortium))
                time.sleep(0.01)
        assert run.state == "finished", run.progress.problem
        seconds.append(time.monotonic() - began)
        saved = sorted(path.stat().st_mtime for path in run.folder.glob("checkpoints/*.json"))
        rounds = np.diff(saved)
        print(
            f"fedgrove, {label}: {seconds[-1]:.2f} s for {len(saved)} rounds. From the second on, "
            f"the median is {np.median(rounds):.3f} s.\n  Seconds: {rounds.round(2)}\n"
            f"  CPU seconds of all parties: {np.diff(marks).round(2)}",
            flush=True,
        )
        run = consortium.propose(study)
    consortium.kill(*consortium.processes)
    return seconds[0]


def time_fedavg(consortium, study, table, rounds):
    sites, configs = read_sites(table, study), {}
    pooled = np.concatenate([rows.values for rows in sites.values()])
    centre, spread = np.nanmean(pooled, axis=0), np.nanstd(pooled, axis=0)
    for name, rows in sites.items():
        labels = study.labels(rows.outcomes)[:, 0]
        x = np.column_stack([np.ones(len(rows)), np.nan_to_num((rows.values - centre) / spread)])
        configs[name] = {"arrays": consortium.folder / f"{name}.npz"}
        np.savez(configs[name]["arrays"], x=x[~np.isnan(labels)], y=labels[~np.isnan(labels)])
    out = consortium.folder / "fedavg.json"
    config = {"rounds": rounds, "sites": len(sites), "columns": x.shape[1], "out": out}
    with stock_flower(consortium, configs) as flwr_run:
        log = flwr_run(Path(__file__).with_name("fedavg_app"), config)
    figures = json.loads(out.read_text()) if out.exists() else {}
    if figures.get("rounds") != rounds:
        sys.exit(f"FedAvg did not finish:\n{log}")
    seconds = figures["seconds"]
    print(f"Stock FedAvg: {seconds:.1f} s for {rounds} rounds, or {seconds / rounds:.1f} s a round")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", type=Path)
    parser.add_argument("table", type=Path)
    parser.add_argument("--fedavg-rounds", type=int, default=20, help="0 leaves FedAvg out")
    parser.add_argument("--sites", type=int, help="deal the rows out anew, to this many sites")
    options = parser.parse_args()
    study, table = load_study(options.study), pd.read_csv(options.table, dtype=str)
    if options.sites:
        table[study.columns.site] = [f"site-{row % options.sites}" for row in range(len(table))]
        study = study.model_copy(update={"environments": {}})
    tables = dict(list(table.groupby(study.columns.site)))
    print(f"{study.name}, {study.model.method}: {len(tables)} sites on {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as folder, Consortium(Path(folder), tables) as consortium:
        ours = time_fedgrove(consortium, study)
        if options.fedavg_rounds:
            theirs = time_fedavg(consortium, study, table, options.fedavg_rounds)
            print(f"fedgrove's first run is {theirs / ours:.0f} times as fast")


if __name__ == "__main__":
    main()
