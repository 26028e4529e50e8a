import pytest

from funnel.channels.fading import Fading
from funnel.channels.ops import to_complex
from funnel.channels.settings import ChannelSettings
from funnel.models.device import CPU


@pytest.mark.parametrize(
    ("channel", "power_variance"),
    [
        (ChannelSettings(kind="awgn"), 0),
        (ChannelSettings(kind="rayleigh"), 1),
        (ChannelSettings(kind="nakagami", m=1), 1),
        (ChannelSettings(kind="nakagami", m=3), 1 / 3),
        (ChannelSettings(kind="rician", k_factor=4), (1 + 2 * 4) / (1 + 4) ** 2),
    ],
)
def test_gains_have_the_theoretical_moments_and_no_array_gain(channel, power_variance, generator):
    gains = to_complex(Fading(channel, 4, CPU).sample_gains(50_000, 2, generator))
    power = gains.abs().square()
    assert power.mean().item() == pytest.approx(1, abs=0.01)
    assert power.var().item() == pytest.approx(power_variance, abs=0.02)
    assert (gains[:, 0, 1] * gains[:, 1, 1].conj()).mean().abs() < 0.02  # the correlation between receivers
    assert (gains.sum(2) / 2).abs().square().mean().item() == pytest.approx(1, abs=0.03)
