import pytest
import torch

from funnel.audit.calibration import LogitCalibrator, Predictions


def test_calibrator_recovers_the_joint_information_of_miscalibrated_inputs():
    """Two BPSK receptions at -3 dB are equivalent to one at 0 dB, which carries 0.486 bits."""
    torch.manual_seed(0)
    labels = torch.arange(20_000) % 2
    received = (2 * labels - 1.0)[:, None] + 2**0.5 * torch.randn(20_000, 2)
    logits = torch.stack([-received, received], 2) * torch.tensor([20, 0.1])[:, None]
    prior = torch.full((2,), 0.5)
    calibrator = LogitCalibrator(Predictions(logits, torch.zeros(20_000, 2), labels, prior.log()), prior, 20_000)
    assert calibrator.fitted_bits == pytest.approx(0.486, abs=0.02)
