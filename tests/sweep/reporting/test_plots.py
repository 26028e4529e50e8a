from fake_sweep import add_trial, make_sweep_state

from funnel.sweep.reporting.plots.front import plot_fronts
from funnel.sweep.reporting.plots.series import FrontSeries


def test_points_share_a_label_only_if_they_are_close_on_both_axes(tmp_path):
    state = make_sweep_state(tmp_path)
    for ssim, bits in [(0.97, 1.8), (0.96, 0.9), (0.71, 0.52), (0.70, 0.5), (0.4, 0.48)]:
        add_trial(state, ssim, bits)
    figure = plot_fronts([FrontSeries.from_state(state, None)])
    assert [text.get_text() for text in figure.axes[0].texts] == ["4", "3, 2", "1", "0"]
