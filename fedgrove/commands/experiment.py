"""`fedgrove experiment`: each paper's experiment, on any study."""

from enum import StrEnum
from typing import Annotated

import typer

from fedgrove.commands import compare
from fedgrove.commands.options import AsJson, MappingFile, SitesData, StudyFile

experiments = typer.Typer(help="Repeat a paper's experiment on a study.", no_args_is_help=True)
app = typer.Typer()
app.add_typer(experiments, name="experiment")


@experiments.command(
    epilog="Example: fedgrove experiment few-labels study.toml patients.csv --out few-labels"
)
def few_labels(
    study: StudyFile,
    data: SitesData,
    out: compare.Out,
    methods: compare.Methods = None,
    targets: Annotated[
        list[str] | None, typer.Option("--target", help="Only this site. Repeat it for more.")
    ] = None,
    repeats: Annotated[int, typer.Option(min=1, help="Draws of the labels that are kept.")] = 1,
    seed: compare.Seed = 0,
    mapping: MappingFile = None,
    as_json: AsJson = False,
) -> None:
    """Make each site the target, with 0 to 25% of its labels, while the others keep all.

    By default: joint, hier-pop, hier, target-only, pooled-logistic, feda and feda-pop.
    """
    from fedgrove import progress
    from fedgrove_shared.errors import UserError
    from fedgrove_shared.files import storage
    from fedgrove_simulation.comparison import few_labels, plots, text
    from fedgrove_simulation.comparison.models import choose_models

    loaded, sites = compare.read_study_and_sites(study, data, mapping)
    names = choose_models(methods or few_labels.MODELS, loaded)
    if unknown := [target for target in targets or () if target not in sites]:
        raise UserError(
            f"There is no site {unknown[0]!r}. Choose from: {', '.join(sorted(sites))}."
        )
    chosen = list(dict.fromkeys(targets or sorted(sites)))
    cases = few_labels.cases(names, chosen, range(seed, seed + repeats))
    trials = {}
    with storage.new_folder(out) as folder:
        with progress.working("Fitting", len(cases)) as update:
            for case in cases:
                update(description=f"{case.model}, {case.percent}% at {case.target}")
                trials[case] = few_labels.run_case(loaded, sites, case)
                update(advance=1)
        result = few_labels.FewLabels(trials)
        headline = few_labels.HEADLINE_PERCENT
        by_subgroup = result.subgroups_table()
        parts = [
            f"{text.as_text(loaded.name)}: AUC at each target with {headline}% of its labels, and "
            "the paired difference of the mean with its 95% interval.",
            result.targets_table(),
            "Mean AUC over the targets, by the share of labels that the target keeps:",
            result.percents_table(),
            by_subgroup and f"By subgroup, with {headline}% of the labels:\n\n{by_subgroup}",
            text.POOLED_NOTE,
        ]
        facts = {"study": loaded.name, "seed": seed, "repeats": repeats}
        plots.plot_few_labels(result, loaded.name, folder / "few-labels.png")
        printed = compare.save_results(folder / "few-labels", parts, facts, result.rows(), as_json)
    compare.show_results(printed, out, result.not_converged)


class Grid(StrEnum):
    NONE = "none"
    SMALL = "small"
    PAPER = "paper"


@experiments.command(
    epilog="Example: fedgrove experiment multi-task study.toml patients.csv --out multi-task "
    "--method joint,xgboost --seeds 5"
)
def multi_task(
    study: StudyFile,
    data: SitesData,
    out: compare.Out,
    methods: compare.Methods = None,
    seeds: Annotated[int, typer.Option(min=1, help="How many random splits.")] = 3,
    grid: Annotated[
        Grid, typer.Option(help="The settings of transformer to search: 1, 4 or 162 candidates.")
    ] = Grid.SMALL,
    folds: Annotated[int, typer.Option(min=2, max=20, help="Of the grid search.")] = 5,
    seed: compare.Seed = 0,
    mapping: MappingFile = None,
    as_json: AsJson = False,
) -> None:
    """Score predicted classes on 70/15/15 splits, with a grid search and convergence curves.

    By default: transformer, low-rank-auc, joint, single-task-transformer, shared-layers, nc-cmtl,
    and xgboost if it is installed.
    """
    from fedgrove import progress
    from fedgrove_shared.files import storage
    from fedgrove_simulation.comparison import multi_task, text
    from fedgrove_simulation.comparison.models import choose_models

    loaded, sites = compare.read_study_and_sites(study, data, mapping)
    names = choose_models(methods or multi_task.default_models(), loaded)
    with storage.new_folder(out) as folder:
        with progress.working("Fitting") as update:
            result = multi_task.run_experiment(
                loaded,
                sites,
                names,
                seeds=seeds,
                first_seed=seed,
                grid=grid,
                folds=folds,
                on_fit=lambda description: update(description=description),
            )
        parts = [
            f"{text.as_text(loaded.name)}: mean and standard deviation over {seeds} split(s). "
            "Except in the last column, classes come from thresholds chosen on validation rows.",
            result.markdown(),
        ]
        facts = {"study": loaded.name, "seed": seed, "seeds": seeds, "grid": grid, "folds": folds}
        result.write(folder)
        printed = compare.save_results(folder / "multi-task", parts, facts, result.rows(), as_json)
    compare.show_results(printed, out, result.not_converged)
