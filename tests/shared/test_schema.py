from fedgrove_shared.metrics.intervals import Estimate


def test_a_changed_copy_keeps_nothing_that_was_cached_from_the_original():
    first, second = (Estimate(value=value, low=0, high=9) for value in (1, 2))
    packed = first.pack()
    digest = packed.digest()
    changed = packed.model_copy(update={"fields": second.pack().fields})
    assert changed.unpack(Estimate) == second
    assert changed.digest() == second.pack().digest() != digest
