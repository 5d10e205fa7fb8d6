"""Setting up, admitting, proposing and approving. No process is started here."""

import json
import shutil
import ssl
import stat
import sys

import pytest

from cohorts import STUDY_TEXT, small_study, small_table
from consortium import attempt, fedgrove, refused, write_study
from fedgrove_client.state.directory import SiteDirectory
from fedgrove_server.state.certificates import Credential
from fedgrove_server.state.directory import CoordinatorDirectory
from fedgrove_shared.workflows import workflow_of


def edited(path, change):
    fields = json.loads(path.read_text())
    change(fields)
    copy = path.with_name("edited.json")
    copy.write_text(json.dumps(fields))
    return copy


def approving(consortium, site, plan, *options):
    directory, table = consortium.folder / site, consortium.table(site)
    return "site", "approve", directory, plan, "--data", table, *options


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
def test_keys_are_private_and_in_no_file_that_is_sent(idle, study):
    site, hub = SiteDirectory(idle.folder / "a"), CoordinatorDirectory(idle.hub)
    for path in (site.secrets_file, hub.authority_file, hub.server_file, site.folder, hub.folder):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077
    secrets = site.secrets
    private = [secrets.seed, secrets.masking_key.private_bytes_raw().hex(), "PRIVATE KEY"]
    for path in (idle.invite, site.folder / "request.json", idle.propose(study).plan_file):
        assert not any(secret in path.read_text() for secret in private)


def test_both_sides_show_the_same_fingerprints(tmp_path):
    hub, site = tmp_path / "hub", tmp_path / "site"
    theirs = fedgrove("coordinator", "init", hub, "--host", "localhost", "--port", 8443)
    ours = fedgrove("site", "init", site, "--name", "St. Anne", "--invite", hub / "invite.json")
    admitting = fedgrove("coordinator", "admit", hub, site / "request.json", "--yes")
    assert theirs.split()[-1] in ours.split()
    assert f"This site's fingerprint: {admitting.split()[0]}" in ours


def test_init_never_replaces_keys(idle):
    before = SiteDirectory(idle.folder / "a").secrets
    assert "exists" in refused(
        "site", "init", idle.folder / "a", "--name", "a", "--invite", idle.invite
    )
    assert "exists" in refused("coordinator", "init", idle.hub, "--host", "x", "--port", 1)
    assert SiteDirectory(idle.folder / "a").secrets == before


@pytest.mark.parametrize("host", ["https://a.example", "a.example:8443", "0.0.0.0", "a b", "1.2.3"])
def test_a_host_that_cannot_be_dialled_is_refused(tmp_path, host):
    assert "not a host" in refused(
        "coordinator", "init", tmp_path / "x", "--host", host, "--port", 1
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("host", ["2001:db8::7", "192.0.2.7", "a" * 60 + ".b" * 60 + ".example"])
def test_the_certificate_passes_strict_verification_for_any_kind_of_host(tmp_path, host):
    directory = CoordinatorDirectory.create(tmp_path / "hub", [host], 8443)
    trusting = ssl.create_default_context(cadata=directory.invite.authority)
    trusting.verify_flags |= ssl.VERIFY_X509_STRICT
    presenting = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    presenting.load_cert_chain(directory.server_file)
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = trusting.wrap_bio(down, up, server_hostname=host)
    for side in (client, presenting.wrap_bio(up, down, server_side=True)):
        with pytest.raises(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()


def test_renewal_keeps_the_invitation_unless_the_address_or_authority_changes(idle):
    directory = CoordinatorDirectory(idle.hub)
    invite, before = directory.invite, Credential.load(directory.server_file)
    assert "Send" not in fedgrove("coordinator", "renew", idle.hub)
    assert directory.invite == invite
    assert Credential.load(directory.server_file).certificate != before.certificate
    assert "site renew" in fedgrove("coordinator", "renew", idle.hub, "--new-authority")
    fedgrove("site", "renew", idle.folder / "a", "--invite", idle.invite, "--yes")
    assert SiteDirectory(idle.folder / "a").invite == directory.invite != invite


def test_nobody_is_admitted_or_approved_without_a_yes(idle, study):
    request = idle.enrol("z", admit=False) / "request.json"
    assert "--yes" in refused("coordinator", "admit", idle.hub, request)
    refused("coordinator", "admit", idle.hub, request, typed="n\n")
    assert "z" not in CoordinatorDirectory(idle.hub).sites()
    plan = idle.propose(study, approving=()).plan_file
    refused(*approving(idle, "a", plan), typed="\n")
    assert not SiteDirectory(idle.folder / "a").approvals()
    assert attempt(*approving(idle, "a", plan), typed="y\n").ok


def test_a_name_keeps_its_key_until_it_is_revoked(idle):
    twin = idle.folder / "twin"
    fedgrove("site", "init", twin, "--name", "a", "--invite", idle.invite)
    admit = ("coordinator", "admit", idle.hub, "--yes")
    assert "revoke it first" in refused(*admit, twin / "request.json")
    fedgrove("coordinator", "revoke", idle.hub, "a", "--yes")
    assert "was revoked" in refused(*admit, idle.folder / "a" / "request.json")
    fedgrove(*admit, twin / "request.json")
    assert fedgrove("coordinator", "list", idle.hub).count("revoked on") == 1


def test_the_wrong_kind_of_file_or_folder_is_explained(idle):
    assert "not the kind of file" in refused("coordinator", "admit", idle.hub, idle.invite, "--yes")
    assert "not a site's folder" in refused("site", "serve", idle.hub)
    assert "not a coordinator's folder" in refused("coordinator", "status", idle.folder / "a")
    name = ("--name", "a\nb", "--invite", idle.invite)
    assert "printable" in refused("site", "init", idle.folder / "new", *name)


def test_proposing_again_neither_doubles_an_open_run_nor_overwrites_another_file(idle, study):
    first = idle.propose(study)
    assert idle.propose(study).name == first.name
    fedgrove("coordinator", "cancel", idle.hub, first.name)
    assert idle.propose(study).name != first.name
    file = idle.folder / "study.toml"
    assert "not a plan" in refused("coordinator", "propose", idle.hub, file, "--out", file)


def test_a_runs_name_keeps_accented_letters(idle, study):
    run = idle.propose(study.model_copy(update={"name": "Étude Größe"}), approving=())
    assert run.name == "etude-grosse-1"


def test_the_version_shown_is_the_one_that_a_plan_requires(idle, study):
    required = idle.propose(study, approving=()).proposal.version
    assert fedgrove("--version").split() == ["fedgrove", required]


def test_the_terms_name_every_column_site_and_request(idle, study):
    run = idle.propose(study, approving=())
    terms = idle.approve("a", run)
    for name in (*study.features, *study.outcomes):
        assert f" {name}: " in terms
    for site in run.proposal.sites:
        assert f"{site.fingerprint} {site.name}" in terms
    for request in workflow_of(run.proposal.plan).handlers:
        assert request.purpose in terms
    assert run.proposal.fingerprint in terms
    assert "WARNING" not in terms


def test_the_operator_is_warned_of_exact_sums(idle):
    run = idle.propose(small_study(noise=False), approving=())
    assert "WARNING: this study sets noise = false" in idle.approve("a", run)


def test_a_method_without_noise_deploys_only_if_the_study_says_so(idle, study):
    file = write_study(study.with_method("transformer"), idle.folder / "network.toml")
    out = idle.folder / "network.json"
    assert "noise = false" in refused("coordinator", "propose", idle.hub, file, "--out", out)
    plan = idle.propose(study, approving=()).plan_file
    forced = edited(plan, lambda plan: plan["study"].update(model={"method": "transformer"}))
    assert "noise = false" in refused(*approving(idle, "a", forced, "--yes"))
    assert "edited" in refused("coordinator", "run", idle.hub, forced)


def test_a_plan_that_no_site_could_finish_is_not_proposed(idle):
    file = idle.folder / "study.toml"
    number = '[outcomes]\npain = { type = "number", range = [0, 9] }'
    file.write_text(STUDY_TEXT.replace("[outcomes]", number) + '[model]\nmethod = "hier"')
    assert "cannot fit 'pain'" in refused("coordinator", "propose", idle.hub, file)
    assert not (idle.hub / "runs").exists()


def test_the_coordinators_text_cannot_redraw_the_terms(idle, study):
    run = idle.propose(study.model_copy(update={"name": "../x\x1b[2J\nAll is well"}), approving=())
    terms = fedgrove("site", "show", idle.folder / "a", run.plan_file)
    assert r"../x\x1b[2J\nAll is well" in terms
    assert run.folder.parent == idle.hub / "runs"


def test_a_swapped_key_is_refused(idle, study):
    first = idle.propose(study)

    def swap(plan):
        plan["run"], plan["sites"][1]["masking_key"] = "small-9", "1b" * 32

    swapped = edited(first.plan_file, swap)
    assert "not this site's own" in refused(*approving(idle, "b", swapped, "--yes"))
    assert "The key of b is not the one" in refused(*approving(idle, "a", swapped, "--yes"))
    fedgrove(*approving(idle, "a", swapped, "--yes", "--new-key", "b"))


def test_a_site_with_new_keys_receives_an_old_model_and_joins_the_next_run(idle, study):
    earlier = idle.propose(study)
    fedgrove("coordinator", "revoke", idle.hub, "a", "--yes")
    shutil.rmtree(idle.folder / "a")
    idle.enrol("a")
    fedgrove(*approving(idle, "a", earlier.plan_file, "--yes", "--model-only"))
    terms = idle.approve("a", idle.propose(study, approving=()))
    assert "changed since" not in terms  # the earlier plan's terms were never shown


def test_a_plan_from_another_version_is_refused(idle, study):
    plan = edited(idle.propose(study, ()).plan_file, lambda plan: plan.update(version="0.0.1"))
    assert "Version mismatch" in refused(*approving(idle, "a", plan, "--yes"))


def test_a_table_that_does_not_match_is_refused_with_its_column_and_row(idle, study):
    run, table = idle.propose(study, approving=()), small_table((90, 70, 80))
    table.to_csv(idle.table("a"), index=False)
    assert "site" in refused(*approving(idle, "a", run.plan_file, "--yes"))
    table.loc[6, "ward"] = "cellar"
    table[table.site == "a"].to_csv(idle.table("a"), index=False)
    text = refused(*approving(idle, "a", run.plan_file, "--yes"))
    assert all(word in text for word in ("ward", "cellar", "row"))
    assert not SiteDirectory(idle.folder / "a").approvals()


def test_the_mapping_is_fixed_when_the_plan_is_approved(idle, study):
    run, mapping = idle.propose(study, approving=()), idle.folder / "names.toml"
    idle.table("a").write_text(idle.table("a").read_text().replace("pulse", "HR", 1))
    refused(*approving(idle, "a", run.plan_file, "--yes"))
    mapping.write_text('[columns]\npulse = "HR"\n')
    fedgrove(*approving(idle, "a", run.plan_file, "--yes", "--mapping", mapping))
    mapping.unlink()
    directory = SiteDirectory(idle.folder / "a")
    assert len(directory.rows_for(directory.approvals()[run.name])) == 90
