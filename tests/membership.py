"""A membership audit of the gate (Jagielski, Ullman and Oprea, 2020), in the worst case.

The coordinator spends a run's whole budget on one gradient, at weights that make a planted person's
term as large as it can. It knows every other row, and the noise of a colluding third of the sites.
"""

import numpy as np
from scipy.stats import beta

from cohorts import sites_of, small_study, small_table
from fedgrove_client.guard.account import RunAccount
from fedgrove_client.guard.gate import Gate
from fedgrove_client.guard.validation import validate_request
from fedgrove_client.tables.blocks import Blocks
from fedgrove_shared.methods.joint.messages import GradientRequest
from fedgrove_shared.methods.joint.site import step
from fedgrove_shared.privacy.accountant import DELTA
from fedgrove_shared.protocol.messages import Envelope, Reply
from fedgrove_shared.workflows import workflow_of
from fedgrove_simulation.simulate import convene


def audit(folder, sampler, trials):
    """A lower bound on ε that holds with 95% confidence."""
    study, requests, kept = small_study(), [], {}
    sites = sites_of(small_table((150, 150, 150)), study)
    federation = convene(
        study,
        sites,
        folder,
        on_round=lambda number, request: requests.append(request),
        on_delivery=lambda site: lambda model, rows, data, *_: kept.update(data.kept),
    )
    plan = federation.plan
    workflow_of(plan).run(federation)
    honest = [request for request in requests if isinstance(request, GradientRequest)][-1]
    request = honest.model_copy(update={"whitening": 1e4 * honest.whitening, "longest_row": 1e9})
    envelope = Envelope(
        plan=plan.id, run="r", round=1, share=1, kind=request.kind, request=request.pack()
    )
    statistics = {"root": validate_request(envelope, request, plan)["root"]}

    def terms(rows):
        data = rows.for_methods(study, None)
        data.kept = kept
        return next(step(request, data))

    one_block = Blocks(sites["a"], study)

    def opened(site, contribution, draw=sampler):
        gate = Gate(site, plan, RunAccount(None), draw, None, None)
        reply = gate.answer(envelope, "", "", statistics, lambda _: iter([contribution]), one_block)
        return Reply.from_bytes(reply).words.view("<i8").astype(float)

    labelled = np.flatnonzero(~np.isnan(sites["a"].outcomes).any(axis=1))
    without, planted, other = (
        terms(sites["a"].take(labelled[:3])),
        terms(sites["a"].take(labelled[:4])),
        terms(sites["b"].take(labelled[:3])),
    )
    direction = (planted[1].exact() - without[1].exact()).ravel()
    absent, present = (
        np.array([(opened("a", own) + opened("b", other)) @ direction for _ in range(trials)])
        for own in (without, planted)
    )
    # The threshold is chosen on some of the trials, and judged on the rest.
    some = trials // 4
    seen = np.sort(np.r_[absent[:some], present[:some]])
    cuts = (seen[1:] + seen[:-1]) / 2
    cut = cuts[np.argmax(_bound(absent[:some], present[:some], cuts))]
    return float(_bound(absent[some:], present[some:], np.array([cut]))[0])


def _bound(absent, present, cuts):
    """From Clopper–Pearson limits on the two error rates."""
    false, true = ((own > cuts[:, None]).sum(axis=1) for own in (absent, present))
    most_false = np.nan_to_num(beta.ppf(0.975, false + 1, len(absent) - false), nan=1)
    least_true = np.nan_to_num(beta.ppf(0.025, true, len(present) - true + 1))
    return np.log(((least_true - DELTA) / most_false).clip(1))
