import pytest
import torch

from funnel.channels.ops import (
    apply_channel,
    compute_noise_variance,
    multiply_complex,
    sample_normal,
    select_values,
    to_complex,
)


def test_product_of_pairs_equals_the_complex_product(generator):
    a, b = sample_normal((5, 3, 2), generator), sample_normal((5, 1, 2), generator)
    torch.testing.assert_close(to_complex(multiply_complex(a, b)), to_complex(a) * to_complex(b))


def test_selected_values_equal_those_of_indexing(generator):
    values, indices = sample_normal((2, 3, 10), generator), torch.randint(10, (4, 7), generator=generator)
    assert torch.equal(select_values(values, indices), values[..., indices])


@pytest.mark.parametrize("amplitude", [0.0, 30.0])
def test_noise_variance_depends_on_the_snr_and_not_on_the_signal(amplitude, generator):
    codewords, gains = torch.full((100, 1, 1000, 2), amplitude), torch.tensor([1.0, 0]).expand(100, 1, 1, 2)
    noise = apply_channel(codewords, gains, compute_noise_variance(10), generator) - amplitude
    assert noise.var((0, 1, 2)).tolist() == pytest.approx([0.05, 0.05], rel=0.02)
