"""One step of the minimax game between a link and its adversaries."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from funnel.channels.fading import Fading
from funnel.channels.ops import apply_channel, compute_noise_variance
from funnel.channels.schemes import build_scheme
from funnel.core.imports import instantiate_class
from funnel.core.seeding import create_generator, isolate_global_rng
from funnel.data.dataset import Dataset
from funnel.models.adversary import AdversaryEnsemble
from funnel.models.device import create_autocast
from funnel.models.layers import move_channels_last
from funnel.models.link import Link, build_link
from funnel.models.metrics import compute_ssim
from funnel.training.losses import PrivacyBatch, build_privacy_loss, get_log_likelihood
from funnel.training.optim import load_optimizer_state
from funnel.training.settings import TrialConfig

STEP_METRICS = ("loss", "mse", "ssim", "eve_nats")
ADAM_BETAS = (0.9, 0.95)  # with the usual 0.999, a short run cannot recover from one loss spike
MAX_GRADIENT_NORM = 1.0


def _create_adam(parameters: list[nn.Parameter], learning_rate: float | Tensor) -> torch.optim.Adam:
    group = {"params": parameters}  # unlike a list of parameters, a group may be empty
    return torch.optim.Adam([group], learning_rate, ADAM_BETAS, fused=True, capturable=True)


def _to_noise_variance(snrs_db: Tensor | None, default_snr_db: float) -> float | Tensor:
    return compute_noise_variance(default_snr_db) if snrs_db is None else (10 ** (-snrs_db / 10)).view(-1, 1, 1, 1)


def _build_adversary(config: TrialConfig, link: Link, class_count: int, device: torch.device) -> nn.Module:
    sizes = link.image_shape, link.symbol_count, class_count, config.training.eves
    if custom := config.model.adversary:
        return instantiate_class(custom.kind, nn.Module, *sizes, **custom.args).to(device)
    return move_channels_last(AdversaryEnsemble(*sizes, config.training.colluding), device)


class MinimaxGame:
    """Alice and Bob minimise MSE + α (1 − SSIM) + w · privacy, and each Eve minimises her cross-entropy."""

    def __init__(self, config: TrialConfig, dataset: Dataset, device: torch.device):
        self.settings = settings = config.training
        self.generator = create_generator(config.seed, device)
        self.autocast = create_autocast(device)
        self.fading = Fading(config.link.channel, config.link.antennas, device)

        secrets = dataset.secrets if settings.w > 0 else ()
        self.privacy_weights = [settings.w * settings.secret_weights.get(secret.name, 1) for secret in secrets]
        self.class_priors = [torch.tensor(prior, device=device) for prior in dataset.train.class_priors]
        with isolate_global_rng(config.seed, device):
            self.link = link = build_link(config.link, config.model, dataset.image_shape, device)
            self.privacy_losses = nn.ModuleList(build_privacy_loss(settings.loss) for _ in secrets).to(device)
            uses_adversary = all(getattr(loss, "uses_adversary", True) for loss in self.privacy_losses)
            self.adversaries = nn.ModuleList(
                _build_adversary(config, link, len(secret.classes), device) for secret in secrets if uses_adversary
            )
        self.scheme = build_scheme(config.link, link.symbol_count).to(device)

        self.link_parameters = [
            p for p in (*link.networks.parameters(), *self.privacy_losses.parameters()) if p.requires_grad
        ]
        self.adversary_parameters = list(self.adversaries.parameters())
        self.learning_rate = torch.tensor(settings.learning_rate, device=device)  # the trainer's schedule updates it
        self.link_optimizer = _create_adam(self.link_parameters, self.learning_rate)
        self.adversary_optimizer = _create_adam(self.adversary_parameters, settings.eve_learning_rate)

    def step(self, images: Tensor, labels: Tensor) -> Tensor:
        """Update the link and the adversaries, and return the `STEP_METRICS` without synchronising with the device."""
        settings, generator = self.settings, self.generator
        bob_gains = self.fading.sample_gains(len(images), 1, generator)
        gain_estimate = self.link.estimate_bob_gains(bob_gains, generator)
        snr_db = self._sample_snrs(settings.bob_snr_range_db, len(images))
        eve_snr_db = self._sample_snrs(settings.eve_snr_range_db, len(images))
        with self.autocast:
            codewords = self.link.encode(images, gain_estimate, generator, snr_db)
            received = apply_channel(codewords, bob_gains, _to_noise_variance(snr_db, self.link.bob_snr_db), generator)
            decoded = self.link.decode(received[:, 0], bob_gains[:, 0], snr_db)
        mse, ssim = F.mse_loss(decoded, images), compute_ssim(decoded, images).mean()
        eve_noise_variance = _to_noise_variance(eve_snr_db, settings.eve_snr_db)
        log_probs = self.compute_adversary_log_probs(codewords, gain_estimate, eve_noise_variance)

        loss = mse + settings.alpha * (1 - ssim)
        if isinstance(auxiliary_loss := self.link.encoder.auxiliary_loss, Tensor):
            loss = loss + auxiliary_loss
        for index, (privacy_loss, prior) in enumerate(zip(self.privacy_losses, self.class_priors, strict=False)):
            log_q = log_probs[index] if log_probs else prior.new_empty(len(images), 0, len(prior))
            batch = PrivacyBatch(images, labels[:, index], prior, codewords, log_q)
            loss = loss + self.privacy_weights[index] * privacy_loss(batch)

        self.link_optimizer.zero_grad()
        loss.backward(inputs=self.link_parameters, retain_graph=bool(log_probs))
        eve_nats = torch.zeros_like(loss)
        for update_index in range(settings.eve_steps if log_probs else 0):
            if update_index > 0:  # the first update reuses the link's forward pass, and later ones draw new channels
                log_probs = self.compute_adversary_log_probs(codewords.detach(), gain_estimate, eve_noise_variance)
            eve_nats = self._update_adversaries(log_probs, labels)
        nn.utils.clip_grad_norm_(self.link_parameters, MAX_GRADIENT_NORM, foreach=True)
        self.link_optimizer.step()
        return torch.stack([loss, mse, ssim, eve_nats]).detach()

    def compute_adversary_log_probs(
        self, codewords: Tensor, bob_gain_estimate: Tensor, noise_variance: float | Tensor
    ) -> list[Tensor]:
        """Send `codewords` to each secret's adversaries, and return their log q, each `[B, eves, classes]`."""
        settings, log_probs = self.settings, []
        if settings.knows_channel:
            # Otherwise the encoder adds a large constant, which slows the adversary's training but hides nothing.
            codewords = codewords - codewords.mean(0)
        for adversary in self.adversaries:
            gains = self.fading.sample_gains(len(codewords), settings.eves, self.generator)
            received = apply_channel(codewords, gains, noise_variance, self.generator)
            if settings.knows_channel:
                received = self.scheme.apply_matched_filter(received, gains, bob_gain_estimate)
            with self.autocast:
                log_probs.append(adversary(received).float().log_softmax(2))
        return log_probs

    def _sample_snrs(self, range_db: tuple[float, float] | None, count: int) -> Tensor | None:
        if range_db is None:
            return None
        return torch.empty(count, device=self.generator.device).uniform_(*sorted(range_db), generator=self.generator)

    def _update_adversaries(self, log_probs: list[Tensor], labels: Tensor) -> Tensor:
        """Take one optimiser step for the adversaries, and return their mean cross-entropy in nats."""
        nats = torch.stack([-get_log_likelihood(log_q, labels[:, i]).mean() for i, log_q in enumerate(log_probs)])
        self.adversary_optimizer.zero_grad()
        nats.sum().backward(inputs=self.adversary_parameters)
        self.adversary_optimizer.step()
        return nats.mean()

    def state_dict(self) -> dict[str, Any]:
        """Return the networks' and optimisers' states, under the keys of stored checkpoints."""
        return {
            "link": self.link.networks.state_dict(),
            "losses": self.privacy_losses.state_dict(),
            "eves": self.adversaries.state_dict(),
            "link_optimizer": self.link_optimizer.state_dict(),
            "eve_optimizer": self.adversary_optimizer.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.link.networks.load_state_dict(state["link"])
        self.privacy_losses.load_state_dict(state.get("losses", {}))  # format 1 has no such key
        self.adversaries.load_state_dict(state["eves"])
        load_optimizer_state(self.link_optimizer, state["link_optimizer"])
        load_optimizer_state(self.adversary_optimizer, state["eve_optimizer"])
