from fedgrove_simulation.memo import reusing_last


def test_only_the_very_same_arguments_get_the_last_result_again():
    joined, one, equal = reusing_last(lambda left, right: left + right), [1], [1]
    first = joined(one, one)
    assert joined(one, one) is first
    assert joined(one, equal) is not first
    assert joined(one, [2]) == [1, 2]
