from cohorts import sites_of, small_study, small_table
from fedgrove_simulation.simulate import simulate
from fedgrove_simulation.transport import InProcessTransport


def test_no_id_or_unused_cell_reaches_the_coordinator(tmp_path, monkeypatch):
    table, traffic, exchange = small_table(), [], InProcessTransport.exchange
    table = table.assign(id="MARKER-" + table["id"], note="MARKER")

    def recording(self, request, sites):
        answers = list(exchange(self, request, sites))
        traffic.append([request, *(reply for _, reply in answers)])
        return answers

    monkeypatch.setattr(InProcessTransport, "exchange", recording)
    simulate(small_study(), sites_of(table, small_study()), tmp_path / "run")
    files = [path.read_bytes() for path in tmp_path.glob("run/coordinator/**/*.*")]
    assert len(traffic) == 8 and len(files) >= 3
    assert not any(b"MARKER" in content for round_ in (*traffic, files) for content in round_)
    assert b"MARKER" in (tmp_path / "run/sites/a/predictions.csv").read_bytes()
    # Sites of 120 to 220 rows send replies of one length.
    assert all(len({len(reply) for reply in round_[1:]}) == 1 for round_ in traffic)
