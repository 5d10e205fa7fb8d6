"""The files that each kind of run leaves with the coordinator. A `Workflow` names its writer."""

from pathlib import Path

from pydantic import ConfigDict, Field

from fedgrove_server.aggregation.federation import Round
from fedgrove_server.reporting.description import write_description_files
from fedgrove_server.reporting.forests import write_forests
from fedgrove_server.reporting.funnels import write_funnels
from fedgrove_server.reporting.report import write_coordinator_report
from fedgrove_server.reporting.site_review import review_of
from fedgrove_shared.files import storage
from fedgrove_shared.metrics.intervals import Estimate
from fedgrove_shared.protocol.plan import Plan, WorkflowName
from fedgrove_shared.schema import Schema, added_key
from fedgrove_shared.stages.deliver.messages import MODEL_FILE
from fedgrove_shared.stages.stage import Results
from fedgrove_shared.validation_files import write_validation
from fedgrove_shared.workflows.describe import DESCRIBED
from fedgrove_shared.workflows.train import CROSS_VALIDATION, DESCRIPTION, EVALUATION, FIT, MODEL
from fedgrove_shared.workflows.validate import VALIDATION

SUMMARY_FILE = "run.json"


class Headline(Schema):
    """Figures for the shared model, with 95% intervals, or None where the records are too few.

    Each type of outcome adds its own: see `Performance.headlines`.
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Estimate | None] = Field(init=False)

    auc: Estimate | None = None
    brier: Estimate | None = None


class Guarantee(Schema):
    epsilon: float
    delta: float


class RunRecord(Schema):
    """This is what `run.json` says of every kind of run."""

    study: str
    """The study's name."""
    workflow: WorkflowName = added_key("train")
    """The kind of run. It is left out for training."""
    plan: str
    """The plan's id."""
    sites: tuple[str, ...]
    """The plan's sites."""
    dropped: tuple[str, ...] = ()
    """The sites that the run went on without."""
    history: tuple[Round, ...] = ()
    """Each round, and who took part in it."""
    noise: bool
    """Whether the sums had noise."""
    privacy: Guarantee | None = None
    """`epsilon` and `delta`, or null with exact sums."""
    rounds: int
    """How many rounds were asked, counting set-up and any that were given up."""
    bytes: int
    """The most that one site sent."""

    @property
    def privacy_in_words(self) -> str:
        """Return what the run cost, to end a sentence."""
        return f"for ε = {self.privacy.epsilon:.3g}" if self.privacy else "with exact sums"


class RunSummary(RunRecord):
    """This is the record of a training run."""

    method: str
    """The method's name."""
    converged: bool
    """Whether the fit converged."""
    chosen: dict[str, int | float | str]
    """The settings that the run chose for itself."""
    auc: float | None
    """The shared model's AUC, averaged over the tasks whose interval is no wider than 0.3."""
    performance: dict[str, Headline]
    """The shared model's figures. A yes-or-no task has `auc`, `brier`, `observed_expected` and
    `slope`. A number has `r2`, `rmse`, `bias` (observed less predicted), `observed_expected`,
    `slope`, `coverage` and `width`. A count has `deviance_explained`, the rates `observed` and
    `expected`, `observed_expected` and `slope`. Survival has `c` and a yes or no's four by the last
    horizon, and each horizon, as `death_90`, has its own four, `observed` and `expected`."""
    unfitted: tuple[str, ...]
    """Tasks with no records in a class, or fewer than the noise in that count. Their predictions
    are rough."""


class SampleSize(Schema):
    """People with the outcome known, and how many the criteria of Riley and others ask for."""

    known: int
    needed: int


class DescriptionSummary(RunRecord):
    sample_size: dict[str, SampleSize]
    """By outcome, how many people have it `known`, and how many are `needed`. With exact sums,
    a count that Table 1 hides may be out by under 10 for each small count beside it."""


class ProtocolSummary(RunRecord):
    findings: dict[str, str]
    """By analysis, its main finding in words, or why it has none."""


def write_training(
    folder: Path, plan: Plan, results: Results, record: RunRecord, simulated: bool
) -> RunRecord:
    model = results[MODEL]
    fit = results[FIT]
    evaluation = results[EVALUATION]
    storage.save(folder / "model" / MODEL_FILE, model, durable=True)
    write_coordinator_report(
        folder,
        plan,
        model,
        results[DESCRIPTION],
        fit,
        evaluation,
        results[CROSS_VALIDATION],
        history=record.history,
        dropped=record.dropped,
        max_bytes=record.bytes,
        simulated=simulated,
    )
    return RunSummary(
        **dict(record),
        method=plan.study.model.method,
        converged=fit.converged,
        chosen=fit.chosen,
        auc=evaluation.mean_auc,
        performance={name: Headline(**figures) for name, figures in evaluation.headlines.items()},
        unfitted=model.description.unfitted(plan.study),
    )


def write_description(
    folder: Path, plan: Plan, results: Results, record: RunRecord, simulated: bool
) -> RunRecord:
    sizes = write_description_files(folder, results[DESCRIBED], simulated=simulated)
    needs = {
        name: SampleSize(known=round(known), needed=needed)
        for name, (known, needed) in sizes.items()
    }
    return DescriptionSummary(**dict(record), sample_size=needs)


def write_validation_run(
    folder: Path, plan: Plan, results: Results, record: RunRecord, simulated: bool
) -> RunRecord:
    validation = results[VALIDATION]
    sites = len(plan.members(record.dropped))
    where = f"{sites} simulated sites" if simulated else f"{sites} sites"
    without = f" The run went on without {', '.join(record.dropped)}." if record.dropped else ""
    forests = write_forests(folder, plan, validation.tasks, record.dropped)
    funnels = write_funnels(folder, plan, validation.tasks)
    write_validation(
        folder,
        plan.study,
        validation,
        plan.frozen.against if plan.frozen else None,
        f"The shared model was tested at {where}, {record.privacy_in_words}.{without}",
        plan=plan,
        dropped=record.dropped,
        simulated=simulated,
        at_sites=review_of(validation.tasks, forests, funnels),
    )
    return record
