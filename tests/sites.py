"""Deployed sites, with their real folders, ledgers and masks, answering in this process."""

import json

from consortium import fedgrove
from fedgrove_client.state.directory import SiteDirectory
from fedgrove_client.state.run_registry import RunRegistry
from fedgrove_server.aggregation.federation import SecureFederation
from fedgrove_shared.protocol.messages import Envelope
from fedgrove_shared.stages.describe.messages import CountMarginals
from fedgrove_simulation.transport import InProcessTransport


def registry(consortium, site):
    """As after a restart."""
    return RunRegistry(SiteDirectory(consortium.folder / site))


def federation_of(consortium, run, **options):
    registries = {site: registry(consortium, site) for site in consortium.sites}
    transport = InProcessTransport(lambda site, request: registries[site].respond(request))
    return SecureFederation(transport, run.proposal.plan, run.name, **options)


def census(run, share, number=1, **more):
    request = CountMarginals()
    return Envelope(
        plan=run.proposal.plan.id,
        run=run.name,
        round=number,
        share=share,
        kind=request.kind,
        request=request.pack(),
        **more,
    ).to_bytes()


def budget(consortium, site="a", cohort="default"):
    printed = fedgrove("site", "budget", consortium.folder / site, "--json")
    return json.loads(printed)["cohorts"][cohort]


def logged_mu_squared(consortium, site, run):
    """From the bare file, as an auditor would."""
    lines = (consortium.results(site, run) / "sent.jsonl").read_text().splitlines()
    sums = [one for line in lines for one in json.loads(line)["sums"]]
    return sum((one["sensitivity"] / one["noise"]) ** 2 for one in sums)


def with_top_bit(key):
    """Another spelling of an X25519 public key, since that bit is ignored."""
    return key[:-2] + f"{int(key[-2:], 16) | 0x80:02x}"
