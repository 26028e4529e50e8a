"""An upper bound on leakage that holds for every attacker.

Eve is given a gallery of held-out images that contains the transmitted one, with their labels, and every gain. The
noise is Gaussian, so her posterior is exact: a softmax over the gallery's log-likelihoods. I(S; Z) is convex in
p(z|s), and the gallery's mixture is an unbiased sample of p(z|s), so her expected leakage is at least the true one.

The likelihood must be the channel's own, because a wrong one lowers the bound. It is known for a deterministic
encoder and for a beam with artificial noise in its null space. Any other link gets no bound.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from funnel.audit.eavesdropper import EavesdropperChannel, Reception
from funnel.audit.estimators import estimate_mean, select_top_decile
from funnel.audit.results import UpperBound
from funnel.audit.settings import MAX_SCORED_IMAGES
from funnel.channels.equalization import build_beam_basis
from funnel.channels.ops import sample_normal, to_complex
from funnel.core.seeding import create_generator
from funnel.data.dataset import Dataset, Split, compute_entropy_bits
from funnel.models.link import Link
from funnel.training.data_loader import BatchLoader

MAX_GALLERY_VALUES = 2**26  # 512 MB; a smaller gallery only loosens the bound
MAX_LIKELIHOODS_PER_BATCH = 2**23
MIN_UNOBSERVED_NOISE_SYMBOLS = 64
PROBE_IMAGE_COUNT = 64
# A bound above this fraction of H(S) after a few receptions is not refined. To keep high estimates is conservative.
PILOT_RECEPTIONS, UNINFORMATIVE_FRACTION = 1000, 0.9
RELATIVE_TOLERANCE = 1e-2  # covers float32 rounding, and TF32 convolutions on a GPU


@dataclass(frozen=True)
class SignalModel:
    """How a link's codewords depend on the image, and what else they contain."""

    antennas: Tensor | None  # the indices of the antennas in use, or None for one stream along Alice's beam
    null_space_variance: float = 0  # of the artificial noise, in each direction that is orthogonal to the beam

    def has_same_signals(self, other: "SignalModel") -> bool:
        if self.antennas is None or other.antennas is None:
            return self.antennas is other.antennas
        return torch.equal(self.antennas, other.antennas)

    def extract_signals(self, codewords: Tensor, beam_estimate: Tensor | None) -> Tensor:
        """Return the part of `codewords` that depends only on the image, as complex `[B, streams, symbols]`."""
        if beam_estimate is None:
            return to_complex(codewords)[:, self.antennas]
        return build_beam_basis(beam_estimate)[..., :1].mH @ to_complex(codewords)


def compute_upper_bounds(
    eavesdroppers: Sequence[EavesdropperChannel], dataset: Dataset, reception_count: int, seed: int
) -> list[dict[str, UpperBound]]:
    """Return, for each of `eavesdroppers`, each secret's bound under the test split's class prior.

    The eavesdroppers are those of one link. A bound takes up to `reception_count` transmissions.
    """
    gallery, all_bounds = None, []
    for eavesdropper in eavesdroppers:
        generator, bounds = create_generator(seed, eavesdropper.device), {}
        model = infer_signal_model(eavesdropper, dataset.test, generator)
        if model and gallery and model.has_same_signals(gallery.model):
            gallery = replace(gallery, eavesdropper=eavesdropper, model=model)
        elif model:
            gallery = Gallery.encode(
                eavesdropper, model, _select_gallery_images(dataset, eavesdropper, model), generator
            )
        for index, secret in enumerate(dataset.secrets):
            labels = dataset.test.labels[:MAX_SCORED_IMAGES, index]
            if model and gallery and np.isin(labels, gallery.loader.split.labels[:, index]).all():
                bound = gallery.compute_bound(index, labels, min(PILOT_RECEPTIONS, reception_count), generator)
                if bound.bits < UNINFORMATIVE_FRACTION * compute_entropy_bits(labels):
                    bound = gallery.compute_bound(index, labels, reception_count, generator)
                bounds[secret.name] = bound
        all_bounds.append(bounds)
    return all_bounds


@torch.no_grad()
def infer_signal_model(
    eavesdropper: EavesdropperChannel, split: Split, generator: torch.Generator
) -> SignalModel | None:
    """Return the model that the link's codewords follow for some images of `split`, or None if none fits."""
    link = eavesdropper.link
    images, _ = next(BatchLoader(split.take_first(PROBE_IMAGE_COUNT), generator.device).iterate_in_order())
    reception = eavesdropper.transmit(images, generator)
    if reception.beam_estimate is None:
        model = SignalModel(reception.codewords.any(3).any(2).any(0).nonzero()[:, 0])
    elif (variance := _measure_null_space_variance(link, images, reception.beam_estimate, generator)) is not None:
        # Noise of a fixed energy is Gaussian only to Eves from whom a part of it is hidden. To others, that energy
        # identifies the codeword.
        unobserved_directions = link.antenna_count - 1 - len(eavesdropper.noise_variances)
        if variance and unobserved_directions * link.symbol_count < MIN_UNOBSERVED_NOISE_SYMBOLS:
            return None
        model = SignalModel(None, variance)
    else:
        return None
    # The signal must not depend on the gains, on the noise, on a hidden generator or on the rest of the batch.
    signals = model.extract_signals(*reception[:2])
    repeats = [model.extract_signals(*eavesdropper.transmit(part, generator)[:2]) for part in images.chunk(4)]
    variation = (signals - signals.mean(0)).norm()
    is_deterministic = (torch.cat(repeats) - signals).norm() <= RELATIVE_TOLERANCE * variation + 1e-6 * signals.norm()
    return model if is_deterministic and signals.numel() else None


def _measure_null_space_variance(
    link: Link, images: Tensor, beam_estimate: Tensor, generator: torch.Generator
) -> float | None:
    """Return the variance outside the beam, or None unless that part is zero or the `noise` input at a fixed energy."""
    noise = sample_normal((len(images), *link.codeword_shape), generator)
    inputs = link.build_encoder_inputs(images, beam_estimate, generator) | {"noise": noise}
    null_space = build_beam_basis(beam_estimate)[..., 1:].mH
    residual = (null_space @ to_complex(link.encoder(*(inputs[name] for name in link.encoder_inputs)))).flatten(1)
    norm = float(residual.norm(dim=1).mean())
    if norm < 1e-6 * math.sqrt(link.symbol_count):
        return 0
    expected = (null_space @ to_complex(noise)).flatten(1)
    expected = expected * (norm / expected.norm(dim=1, keepdim=True))
    is_noise = (residual - expected).norm() < 1e-4 * residual.norm()
    return norm**2 / residual.shape[1] if is_noise else None


def _select_gallery_images(dataset: Dataset, eavesdropper: EavesdropperChannel, model: SignalModel) -> Split:
    """Return images on which the encoder was not trained, those of the test split first."""
    stream_count = 1 if model.antennas is None else len(model.antennas)
    max_count = MAX_GALLERY_VALUES // (2 * stream_count * eavesdropper.link.symbol_count)
    splits: list[Split] = []
    for split in (dataset.test, dataset.search, dataset.calibration):
        splits.append(split.take_first(min(max_count, 2 * MAX_SCORED_IMAGES) - sum(len(other) for other in splits)))
    return Split(*(np.concatenate(arrays) for arrays in zip(*(vars(split).values() for split in splits), strict=True)))


@dataclass(frozen=True)
class Gallery:
    """The signals of the gallery's images. They are float64, because a likelihood is a difference of large terms."""

    eavesdropper: EavesdropperChannel
    model: SignalModel
    loader: BatchLoader
    signals: Tensor  # complex [N, streams, symbols]
    gram_matrices: Tensor  # complex [N, streams, streams]

    @classmethod
    def encode(
        cls, eavesdropper: EavesdropperChannel, model: SignalModel, images: Split, generator: torch.Generator
    ) -> "Gallery | None":
        """Return the gallery of `images`, or None if one of them uses an antenna that `model` omits."""
        loader, batches = BatchLoader(images, generator.device), []
        for batch, _ in loader.iterate_in_order():
            codewords, beam_estimate, *_ = eavesdropper.transmit(batch, generator)
            if model.antennas is not None and codewords.count_nonzero() > codewords[:, model.antennas].count_nonzero():
                return None
            batches.append(model.extract_signals(codewords, beam_estimate))
        signals = torch.cat(batches).to(torch.cdouble)
        return cls(eavesdropper, model, loader, signals, signals @ signals.mH)

    def compute_log_likelihoods(self, reception: Reception) -> Tensor:
        """Return ln p(received | image) for each reception and each image, `[B, N]`, up to a constant in each row."""
        gains, received = (
            to_complex(reception.gains).to(torch.cdouble),
            to_complex(reception.received).to(torch.cdouble),
        )
        covariance = self.eavesdropper.noise_variances.diag().to(torch.cdouble)
        if reception.beam_estimate is None:
            stream_gains = gains[..., self.model.antennas]
        else:
            gains = gains @ build_beam_basis(reception.beam_estimate).to(torch.cdouble)
            stream_gains = gains[..., :1]
            covariance = covariance + self.model.null_space_variance * gains[..., 1:] @ gains[..., 1:].mH
        matched_filter = torch.linalg.solve(covariance.expand(len(gains), -1, -1), stream_gains).mH
        correlations = _to_real_rows(matched_filter @ received) @ _to_real_rows(self.signals).T
        energies = _to_real_rows(matched_filter @ stream_gains) @ _to_real_rows(self.gram_matrices).T
        return 2 * correlations - energies

    def compute_bound(
        self, secret_index: int, reported_labels: np.ndarray, reception_count: int, generator: torch.Generator
    ) -> UpperBound:
        """Return one secret's bound. The transmitted images, the posterior and H(S) all use one class prior: that of
        `reported_labels`."""
        loader, labels = self.loader, self.loader.labels[:, secret_index]
        class_count = int(labels.max()) + 1
        class_prior = torch.tensor(np.bincount(reported_labels, minlength=class_count) / len(reported_labels))
        class_prior = class_prior.to(labels.device)
        image_prior = class_prior[labels] / labels.bincount()[labels]
        # Systematic sampling transmits each image as nearly in proportion to its prior as is possible.
        quantiles = (torch.arange(reception_count, dtype=torch.double, device=labels.device) + 0.5) / reception_count
        indices = torch.searchsorted(image_prior.cumsum(0), quantiles).clamp(max=len(labels) - 1)

        batches = []
        for batch in indices.split(max(1, min(loader.inference_batch_size, MAX_LIKELIHOODS_PER_BATCH // len(labels)))):
            reception = self.eavesdropper.transmit(loader.load_batch(batch.to(loader.index_device))[0], generator)
            posterior = (self.compute_log_likelihoods(reception) + image_prior.log()).softmax(1)
            q = posterior.new_zeros(len(batch), class_count).index_add_(1, labels, posterior)
            bits = (q.take_along_dim(labels[batch, None], 1)[:, 0] / class_prior[labels[batch]]).log2()
            equalized = self.eavesdropper.equalizer.equalize_with_csi(
                reception.received, reception.gains, self.eavesdropper.noise_variances, reception.beam_estimate
            )
            batches.append(torch.stack([bits, q.amax(1), equalized.log_snr.double()]))
        bits, accuracies, log_snr = torch.cat(batches, 1).cpu().numpy()

        # Resampling the transmitted images also covers the draw of the gallery: the posterior is optimal for the
        # gallery, so a change to the gallery has no first-order effect through it.
        groups, top_decile = loader.split.groups[indices.cpu().numpy()], select_top_decile(log_snr)
        entropy_bits = compute_entropy_bits(reported_labels)
        top_decile_bits = estimate_mean(bits[top_decile], groups[top_decile]).high
        return UpperBound(
            bits=float(np.clip(estimate_mean(bits, groups).high, 0, entropy_bits)),
            # Eves who know no gains rank their receptions by something else than the SNR.
            best_tenth_bits=float(np.clip(top_decile_bits, 0, entropy_bits))
            if self.eavesdropper.wiretap.knows_channel
            else entropy_bits,
            accuracy=min(1.0, estimate_mean(accuracies, groups).high),
        )


def _to_real_rows(matrices: Tensor) -> Tensor:
    """Flatten each complex matrix to a real row, so that a dot product of rows is Re tr(A Bᴴ)."""
    return torch.view_as_real(matrices.resolve_conj()).flatten(1)
