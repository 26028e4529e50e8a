import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna._hypervolume import compute_hypervolume as compute_optuna_hypervolume

from funnel.sweep.analysis.pareto import compute_hypervolume, compute_hypervolume_improvement, find_front

REFERENCE_SSIM = 0.1


def compute_area(points):
    return compute_hypervolume(dict(enumerate(points)), (REFERENCE_SSIM, 1))


@given(st.lists(st.tuples(st.floats(REFERENCE_SSIM, 1), st.floats(0, 1)), min_size=1, max_size=12))
def test_front_matches_its_definition_and_hypervolume_matches_optuna(points):
    front = {points[key] for key in find_front(dict(enumerate(points)))}
    assert front == {p for p in points if not any(q != p and q[0] >= p[0] and q[1] <= p[1] for q in points)}
    expected = compute_optuna_hypervolume(np.array(points) * [-1, 1], np.array([-REFERENCE_SSIM, 1]))
    assert compute_area(points) == pytest.approx(expected)


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=2, max_size=8))
def test_hypervolume_improvement_equals_the_difference_of_hypervolumes(points):
    improvement = compute_hypervolume_improvement(np.array(points[:1]), np.array(points[1:]), REFERENCE_SSIM)
    assert improvement.item() == pytest.approx(compute_area(points) - compute_area(points[1:]), abs=1e-9)
