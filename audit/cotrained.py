"""Leakage as the papers measure it: with the adversaries that the encoder was trained against. It is too low."""

from collections import defaultdict

import torch

from funnel.audit.estimators import Outcomes, compute_score
from funnel.audit.results import Score
from funnel.audit.settings import MAX_SCORED_IMAGES, count_channel_draws
from funnel.channels.ops import compute_noise_variance
from funnel.data.dataset import Dataset
from funnel.training.data_loader import BatchLoader
from funnel.training.minimax import MinimaxGame


@torch.no_grad()
def score_adversaries(game: MinimaxGame, dataset: Dataset, snr_db: float) -> dict[str, Score]:
    """Return, by secret, the best training adversary's score at `snr_db` on the test split, if there is any."""
    if not game.adversaries:
        return {}
    split, generator = dataset.test.take_first(MAX_SCORED_IMAGES), game.generator
    loader, outcomes = BatchLoader(split, generator.device), defaultdict(list)
    for _ in range(count_channel_draws(len(split))):
        for images, labels in loader.iterate_in_order():
            gain_estimate = game.link.estimate_bob_gains(game.fading.sample_gains(len(images), 1, generator), generator)
            codewords, log_snr = game.link.encode(images, gain_estimate, generator), torch.zeros(len(images))
            for index, log_q in enumerate(
                game.compute_adversary_log_probs(codewords, gain_estimate, compute_noise_variance(snr_db))
            ):
                outcomes[index].append([Outcomes.from_log_probs(q, labels[:, index], log_snr) for q in log_q.unbind(1)])
    scores = {}
    for index, secret in enumerate(dataset.secrets):
        eve_scores = [
            compute_score(Outcomes.concatenate(batches), split.labels[:, index], split.groups)
            for batches in zip(*outcomes[index], strict=True)
        ]
        scores[secret.name] = max(eve_scores, key=lambda score: (score.bits.value, score.accuracy.value))
    return scores
