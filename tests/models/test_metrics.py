import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from funnel.models.metrics import MAX_PSNR_DB, compute_psnr, compute_ssim


@pytest.mark.parametrize("image_shape", [(3, 32, 32), (1, 11, 40)])
def test_ssim_and_psnr_match_scikit_image(image_shape):
    torch.manual_seed(0)
    originals = torch.rand(4, *image_shape)
    noisy = (originals + 0.2 * torch.randn_like(originals)).clamp(0, 1)
    pairs = list(zip(originals.numpy(), noisy.numpy(), strict=True))
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1, "channel_axis": 0}
    expected_ssim = [structural_similarity(*pair, **options) for pair in pairs]
    with torch.autocast("cpu", torch.bfloat16):
        assert compute_ssim(originals, noisy).tolist() == pytest.approx(expected_ssim, abs=1e-5)
    expected_psnr = torch.tensor([float(peak_signal_noise_ratio(*pair, data_range=1)) for pair in pairs])
    torch.testing.assert_close(compute_psnr(originals, noisy), expected_psnr)


def test_psnr_is_computed_for_each_image_before_averaging():
    errors = torch.tensor([0.5, 0.1]).sqrt().view(2, 1, 1, 1).expand(2, 1, 4, 4)
    assert compute_psnr(errors, torch.zeros_like(errors)).mean().item() == pytest.approx(6.505, abs=1e-3)


def test_psnr_of_one_identical_image_is_the_maximum():
    images = torch.full((1, 3, 4, 4), 0.5)
    assert compute_psnr(images, images).tolist() == [MAX_PSNR_DB]
