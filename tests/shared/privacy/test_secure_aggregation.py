import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from scipy.stats import chisquare

from cohorts import sites_of, small_study, small_table
from fedgrove_client.guard.sent_log import read_sent
from fedgrove_server.aggregation.federation import SecureFederation
from fedgrove_shared.privacy.mechanism import max_colluders
from fedgrove_shared.privacy.secure_aggregation import WORD, Masker, partners, public_key_text
from fedgrove_shared.workflows import workflow_of
from fedgrove_simulation.simulate import convene
from fedgrove_simulation.sites import simulated_identity


def maskers(count):
    keys = {f"{site:03}": simulated_identity(str(site), 0).masking_key for site in range(count)}
    public = {name: public_key_text(key) for name, key in keys.items()}
    return {name: Masker(name, key, public) for name, key in keys.items()}


@pytest.mark.parametrize("count", [2, 3, 20])
def test_masks_cancel_only_in_the_whole_sum_of_one_request(count):
    sites, words = maskers(count), np.arange(4000, dtype=WORD)
    replies = [masker.mask(words, list(sites), b"one") for masker in sites.values()]
    assert np.array_equal(sum(replies), count * words)
    other = sites["000"].mask(words, list(sites), b"another")
    for hidden in (replies[0], sum(replies[1:]), sum(replies[1:]) + other):
        assert chisquare(np.bincount(hidden.view(np.uint8))).pvalue > 1e-4


@given(st.integers(2, 200), st.randoms(use_true_random=False), st.booleans())
def test_masks_connect_the_honest_sites_whichever_third_colludes(count, random, in_two_arcs):
    ring, colluders = [f"{site:03}" for site in range(count)], max_colluders(count)
    arcs = [*range(colluders // 2), *range(count // 2, count // 2 + (colluders + 1) // 2)]
    colluding = (
        {ring[place] for place in arcs} if in_two_arcs else set(random.sample(ring, colluders))
    )
    honest = [site for site in ring if site not in colluding]
    linked = [np.isin(honest, partners(site, ring, colluders)) for site in honest]
    assert connected_components(np.array(linked))[0] == 1


def test_a_simulation_opens_the_same_totals_with_masks_and_without(tmp_path, monkeypatch):
    study = small_study()
    sites = sites_of(small_table(), study)
    opened, decode = {True: [], False: []}, SecureFederation._open
    for masked, totals in opened.items():

        def recording(self, aggregate, *rest, totals=totals):
            totals.append(aggregate.words.tobytes())
            return decode(self, aggregate, *rest)

        monkeypatch.setattr(SecureFederation, "_open", recording)
        federation = convene(study, sites, tmp_path / str(masked), masked=masked)
        federation.conduct(workflow_of(federation.plan))
    assert len(opened[True]) == federation.rounds > 3 and opened[True] == opened[False]
    logs = [read_sent(tmp_path / str(masked) / "sites/a/sent.jsonl") for masked in opened]
    assert all(a.reply_sha256 != b.reply_sha256 for a, b in zip(*logs, strict=True) if a.sums)
