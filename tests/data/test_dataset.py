from funnel.data.dataset import compute_entropy_bits


def test_entropy_matches_the_closed_form():
    assert compute_entropy_bits([0, 0, 1, 2]) == 1.5
    assert compute_entropy_bits([7, 7]) == 0
