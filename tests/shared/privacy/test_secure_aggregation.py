import numpy as np
import pytest
from scipy.stats import chisquare

from cohorts import sites_of, small_study, small_table
from fedgrove_client.guard.sent_log import read_sent
from fedgrove_server.aggregation.federation import SecureFederation
from fedgrove_shared.privacy.secure_aggregation import WORD, Masker, public_key_text
from fedgrove_shared.workflows import workflow_of
from fedgrove_simulation.simulate import convene
from fedgrove_simulation.sites import simulated_identity
from sites import with_top_bit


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


def test_a_sites_reply_stays_hidden_while_any_one_other_site_is_honest():
    """All the others hand over their keys, with which their masks can be taken off the reply."""
    sites, nothing = maskers(30), np.zeros(500, WORD)
    victim, *others = sites
    reply = sites[victim].mask(nothing, list(sites), b"one")
    halves = {name: sites[name].mask(nothing, [victim, name], b"one") for name in others}
    assert not (reply + sum(halves.values())).any()
    for honest in others:
        assert (reply + sum(half for name, half in halves.items() if name != honest)).all()


@pytest.mark.parametrize("count", [3, 10])
def test_another_spelling_of_a_key_cancels_no_mask(count):
    """The victim is in the middle, and each site before it copies the key of one after it."""
    names = [f"{site:03}" for site in range(2 * count + 1)]
    keys = {name: simulated_identity(name, 0).masking_key for name in names}
    public = {name: public_key_text(key) for name, key in keys.items()}
    for colluder, honest in zip(reversed(names[:count]), names[count + 1 :], strict=True):
        public[colluder] = with_top_bit(public[honest])
    masker = Masker(names[count], keys[names[count]], public)
    assert masker.mask(np.zeros(500, WORD), names, b"one").all()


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
