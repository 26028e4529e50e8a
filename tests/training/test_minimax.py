import math

import pytest
from task_fixtures import make_config

from funnel.audit.cotrained import score_adversaries
from funnel.data.loader import load_dataset
from funnel.data.settings import DataSettings
from funnel.models.device import CPU
from funnel.models.weights import serialize_weights
from funnel.training.data_loader import BatchLoader
from funnel.training.minimax import MinimaxGame


def load_first_batch(dataset):
    return next(BatchLoader(dataset.train, CPU).iterate_shuffled(16, seed=0))


def test_link_and_adversaries_are_each_updated_only_by_their_own_loss(digits):
    configs = [make_config(w=0.1), make_config(w=5), make_config(w=0.1, eve_steps=3)]
    games = [MinimaxGame(config, digits, CPU) for config in configs]
    for game in games:
        game.step(*load_first_batch(digits))
    adversary_weights = [serialize_weights(game.adversaries) for game in games]
    link_weights = [serialize_weights(game.link.networks) for game in games]
    assert adversary_weights[0] == adversary_weights[1] != adversary_weights[2]
    assert link_weights[0] == link_weights[2] != link_weights[1]


def test_each_secret_has_its_own_adversaries_and_weight():
    dataset = load_dataset(DataSettings(secret=("tint", "digit")))
    game = MinimaxGame(make_config(w=2, secret_weights={"digit": 0}), dataset, CPU)
    loss, mse, ssim, _ = game.step(*load_first_batch(dataset)).tolist()
    # An untrained adversary's output is nearly uniform over the four tints.
    assert loss - mse - 0.1 * (1 - ssim) == pytest.approx(2 * math.log(4), rel=0.02)
    assert list(score_adversaries(game, dataset, 15)) == ["tint", "digit"]
