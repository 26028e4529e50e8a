from itertools import product

import pytest
import torch

from funnel.core.seeding import create_generator, derive_seed, isolate_global_rng
from funnel.models.device import CPU


def test_derived_seed_is_the_same_in_every_process():
    """A checkpoint stores no generator state, so resuming it depends on this value."""
    assert derive_seed(0, 1) == -1950498447580522560


def test_different_keys_give_different_random_numbers():
    all_keys = [keys for length in (1, 2, 3) for keys in product(range(6), repeat=length)]
    samples = {tuple(torch.rand(2, generator=create_generator(derive_seed(*keys), CPU)).tolist()) for keys in all_keys}
    assert len(samples) == len(all_keys)


@pytest.mark.parametrize("seed", [7, -7])
def test_isolated_block_is_seeded_and_restores_the_global_state(seed):
    initial_state = torch.get_rng_state()
    with isolate_global_rng(seed, CPU):
        sample = torch.rand(4)
    assert torch.equal(sample, torch.rand(4, generator=create_generator(seed, CPU)))
    assert torch.equal(torch.get_rng_state(), initial_state)


def test_isolated_block_restores_the_global_state_after_an_exception():
    initial_state = torch.get_rng_state()
    with pytest.raises(KeyboardInterrupt), isolate_global_rng(12345, CPU):
        raise KeyboardInterrupt
    assert torch.equal(torch.get_rng_state(), initial_state)
