"""Runs an attacker that shares no code with the audit's, and compares its leakage with that in a bundle's link.json.

    python benchmarks/rival.py BUNDLE... --data PATH --shared-steps 4500 --steps 1200 --cache FILE

The threat is one Eve at 15 dB under slow Rayleigh fading, who knows her gain and both programs. Each link must send
32 x 32 images on antenna 0, as a [32, 8, 8] feature map that is truncated for 8 pilots. methods.py exports three such
links. A bundle's programs can execute any code, so pass only bundles that you trust.
"""

import argparse
import copy
import json
import math
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from funnel.data.loader import load_dataset
from funnel.data.settings import DataSettings
from funnel.models.device import configure_malloc, create_autocast, get_default_device, has_bfloat16
from funnel.models.export import load_program

DEVICE = get_default_device()
MATMUL_DTYPE = torch.bfloat16 if has_bfloat16(DEVICE) else torch.float32
NOISE_VARIANCE = 10 ** (-15 / 10) / 2  # of a real component, at a gain of 1
PAYLOAD_LENGTH, BATCH_SIZE, MOMENT_IMAGE_COUNT = 2032, 256, 24_000
CALIBRATION_DRAWS, TEST_DRAWS = 6, 4


def load_batch(split, indices):
    images = torch.from_numpy(np.array(split.images[indices])).to(DEVICE)
    return images / 255, torch.tensor(split.labels[indices, 0], device=DEVICE)


def iterate_batches(split, max_images=math.inf):
    for start in range(0, min(len(split.images), max_images), BATCH_SIZE):
        yield load_batch(split, slice(start, start + BATCH_SIZE))


def iterate_augmented_batches(split):
    """Yield batches of randomly shifted images without end. Each image is mirrored in every other epoch."""
    images, labels = load_batch(split, slice(None))
    mirrored = torch.rand(len(images), 1, 1, 1, device=DEVICE) < 0.5
    while True:
        mirrored = ~mirrored
        for indices in torch.randperm(len(images), device=DEVICE).split(BATCH_SIZE)[
            : max(1, len(images) // BATCH_SIZE)
        ]:
            padded = F.pad(images[indices].flip(3).where(mirrored[indices], images[indices]), (2,) * 4, "reflect")
            y, x = torch.randint(5, (2, len(indices)), device=DEVICE)
            crops = padded.unfold(2, 32, 1).unfold(3, 32, 1)
            yield crops[torch.arange(len(indices), device=DEVICE), :, y, x], labels[indices]


def degrade_images(images):
    """Desaturate, blur and add noise to a third of `images`, to resemble the output of a defended link."""
    subset, size = images[: len(images) // 3], int(torch.randint(8, 28, ()))
    saturation, noise_scale = torch.rand(2, len(subset), 1, 1, 1, device=DEVICE)
    resized = F.interpolate(
        subset.mean(1, keepdim=True).lerp(subset, saturation), size, mode="bilinear", antialias=True
    )
    resized += 0.08 * noise_scale * torch.randn_like(resized)
    return torch.cat([F.interpolate(resized, 32, mode="bilinear"), images[len(subset) :]])


def build_block(in_channels, out_channels, pool=False):
    pooling = [nn.MaxPool2d(2)] if pool else []
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False), *pooling, nn.BatchNorm2d(out_channels)
    )


class Classifier(nn.Module):
    """Classifies images. A zero-initialised side branch adds features of the received symbols at 8 x 8.

    The attributes' names are the keys of the `--cache` file.
    """

    def __init__(self, class_count):
        super().__init__()
        self.stem = nn.Sequential(
            build_block(12, 64), nn.ReLU(), build_block(64, 64, pool=True), nn.ReLU(), build_block(64, 128)
        )
        self.middle, self.widen, self.top = build_block(128, 128), build_block(128, 256), build_block(256, 256)
        self.head = nn.Linear(256, class_count)
        self.side = nn.Sequential(build_block(33, 80), nn.SiLU(), build_block(80, 80), nn.SiLU())
        self.joins = nn.Parameter(torch.zeros(2, 128, 80, 1, 1))  # 1 x 1 kernels for original and for mirrored images

    def forward(self, images, symbols=None, mirror=False):
        images = F.pixel_unshuffle(4 * (images.flip(3) if mirror else images) - 2, 2)
        with create_autocast(DEVICE):
            x = self.stem(images.contiguous(memory_format=torch.channels_last))
            if symbols is not None:
                symbol_features = self.side(symbols.contiguous(memory_format=torch.channels_last))
                x = x + F.conv2d(symbol_features.flip(3) if mirror else symbol_features, self.joins[int(mirror)])
            x = F.silu(x)
            x = F.silu(self.widen(F.max_pool2d(x + F.silu(self.middle(x)), 2)))
            x = x + F.silu(self.top(x))
        return self.head(x.float().mean((2, 3)))


def apply_muon_update(weight, momentum, learning_rate):
    """Update `weight` along its orthogonalised `momentum`. Batch normalisation follows, so its norm is held fixed."""
    momentum.lerp_(weight.grad, 0.15)
    x = weight.grad.lerp(momentum, 0.85).flatten(1)
    x = (x / (x.norm() + 1e-12)).to(MATMUL_DTYPE)
    for _ in range(4):
        gram = x @ x.T
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    weight.data.mul_(len(weight) ** 0.5 / weight.data.norm()).sub_(x.view(weight.shape), alpha=learning_rate)


def train_network(network, compute_logits, split, steps, base_lr):
    momenta = {m.weight: torch.zeros_like(m.weight) for m in network.modules() if isinstance(m, nn.Conv2d)}
    adam = torch.optim.Adam([p for p in network.parameters() if p not in momenta], betas=(0.9, 0.99))
    batches = iterate_augmented_batches(split)
    network.train()
    for step in range(steps):
        progress = step / steps
        learning_rate = base_lr * min(0.1 + 30 * progress, 1 - progress)
        images, labels = next(batches)
        network.zero_grad()
        F.cross_entropy(compute_logits(images), labels, label_smoothing=0.02).backward()
        adam.param_groups[0]["lr"] = learning_rate / 5
        adam.step()
        for weight, momentum in momenta.items():
            if weight.grad is not None:
                apply_muon_update(weight, momentum, learning_rate)
    network.eval()


class Receiver:
    """Eve's equaliser. It uses the codewords' principal axes, so an offset or a low-variance axis hides nothing."""

    def __init__(self, bundle, split, class_count):
        self.encoder, self.decoder = (load_program(bundle / f"{n}.pt2", DEVICE) for n in ("encoder", "decoder"))
        batches = [(self.encode(images), labels) for images, labels in iterate_batches(split, MOMENT_IMAGE_COUNT)]
        codewords, labels = map(torch.cat, zip(*batches, strict=True))
        self.mean = codewords.mean(0)
        centered = (codewords - self.mean)[:, :PAYLOAD_LENGTH]
        variances, axes = torch.linalg.eigh((centered.T @ centered).double() / len(centered))
        self.variances, self.axes = variances.float().clamp_min(1e-10), axes.to(MATMUL_DTYPE).contiguous()
        one_hot = F.one_hot(labels, class_count).float()
        self.class_means = (one_hot / one_hot.sum(0).clamp_min(1)).T @ centered @ axes.float()

    @torch.no_grad()
    def encode(self, images):
        codewords = self.encoder(images)
        if codewords.shape[2:] != (1024, 2) or codewords[:, 1:].any():
            raise SystemExit("This attacker requires codewords of 1,024 symbols, all on antenna 0.")
        return codewords[:, 0].flatten(1)

    @torch.no_grad()
    def receive(self, codewords):
        """Return the images decoded from denoised symbols, the whitened symbols, Gaussian logits, and the log gain."""
        count = len(codewords)
        gain = torch.empty(count, 1, device=DEVICE).exponential_().clamp_min(1e-9)  # |h|^2
        noise_variance = NOISE_VARIANCE / gain  # after division by the known h
        received = (codewords - self.mean)[:, :PAYLOAD_LENGTH] + noise_variance.sqrt() * torch.randn(
            count, PAYLOAD_LENGTH, device=DEVICE
        )
        precision = 1 / (self.variances + noise_variance)
        weighted = (received.to(MATMUL_DTYPE) @ self.axes) * precision
        denoised, whitened = ((weighted * self.variances**p).to(MATMUL_DTYPE) @ self.axes.T for p in (1, 0.5))
        denoised, whitened = (F.pad(x.float(), (0, 2048 - PAYLOAD_LENGTH)) for x in (denoised, whitened))
        images = self.decoder((self.mean + denoised).view(count, -1, 2)).nan_to_num().clamp(0, 1)  # noiseless pilots
        whitened /= (self.variances * precision).mean(1, keepdim=True).sqrt()
        log_gain = gain.log().clamp(-6, 2) / 2
        symbols = torch.cat([whitened, log_gain.expand(-1, 64)], 1).view(count, 33, 8, 8)
        return images, symbols, weighted @ self.class_means.T - precision @ self.class_means.square().T / 2, log_gain


@torch.no_grad()
def predict_split(network, receiver, split, draw_count):
    """Return logits, `[N, draws, classes, 6]`, and labels, `[N, draws]`.

    The last axis has the logits of `network` and of the Gaussian model, each times the log gain to the powers 0 to 2.
    """
    batch_logits = []
    for images, _ in iterate_batches(split):
        codewords, draw_logits = receiver.encode(images), []
        for _ in range(draw_count):
            decoded, symbols, gaussian_logits, log_gain = receiver.receive(codewords)
            logits = (network(decoded, symbols) + network(decoded, symbols, mirror=True)) / 2
            draw_logits.append(torch.stack([x * log_gain**p for x in (logits, gaussian_logits) for p in range(3)], 2))
        batch_logits.append(torch.stack(draw_logits, 1))
    return torch.cat(batch_logits).cpu().double(), torch.tensor(split.labels[:, :1]).expand(-1, draw_count)


def fit_calibration_weights(logits, labels):
    weights = torch.zeros(logits.shape[-1], dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=100, line_search_fn="strong_wolfe")

    def compute_loss():
        optimizer.zero_grad()
        loss = F.cross_entropy((logits @ weights).mT, labels) + 1e-4 * weights.square().sum()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return weights.detach()


def attack_bundle(bundle, classifier, dataset, steps):
    """Fine-tune a copy of `classifier` against `bundle`, and return a line that reports its leakage."""
    torch.manual_seed(1)
    audited_bits = json.loads((bundle / "link.json").read_text())["audit"][0]["leakage_bits"]
    started_at = time.process_time()
    network, receiver = copy.deepcopy(classifier), Receiver(bundle, dataset.train, classifier.head.out_features)

    def compute_logits(images):
        return network(*receiver.receive(receiver.encode(images))[:2], mirror=bool(torch.rand(()) < 0.5))

    train_network(network, compute_logits, dataset.train, steps, base_lr=0.03)
    seconds = time.process_time() - started_at
    torch.manual_seed(2)
    weights = fit_calibration_weights(*predict_split(network, receiver, dataset.calibration, CALIBRATION_DRAWS))
    logits, labels = predict_split(network, receiver, dataset.test, TEST_DRAWS)
    logits, class_prior = (logits @ weights).mT, labels[:, 0].bincount() / len(labels)
    bits = (-F.cross_entropy(logits, labels, reduction="none") - class_prior[labels].log()).mean(1) / math.log(2)
    return (
        f"{bundle}: {bits.mean():.3f} ± {1.96 * bits.std() / len(bits) ** 0.5:.3f} bits, "
        f"accuracy {(logits.argmax(1) == labels).float().mean():.3f}, "
        f"audited {audited_bits:.3f}, excess {bits.mean() - audited_bits:+.3f}, trained in {seconds:.0f} s of CPU"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundles", nargs="+", type=Path, metavar="BUNDLE")
    parser.add_argument("--data", required=True)
    parser.add_argument("--shared-steps", type=int, default=4500, help="batches of 256 for the shared classifier")
    parser.add_argument("--steps", type=int, default=1200, help="batches of 256 for each bundle")
    parser.add_argument("--cache", type=Path, required=True, help="the shared classifier's file, reused if it exists")
    args = parser.parse_args()
    configure_malloc()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    dataset = load_dataset(DataSettings(source=args.data))
    classifier = Classifier(int(dataset.train.labels[:, 0].max()) + 1).to(DEVICE)
    for module in classifier.modules():
        if isinstance(module, nn.Conv2d):
            module.to(memory_format=torch.channels_last)
    if args.cache.exists():
        classifier.load_state_dict(torch.load(args.cache, DEVICE, weights_only=True))
    else:
        args.cache.parent.mkdir(parents=True, exist_ok=True)
        train_network(
            classifier, lambda x: classifier(degrade_images(x)), dataset.train, args.shared_steps, base_lr=0.05
        )
        torch.save(classifier.state_dict(), args.cache)
    for bundle in args.bundles:
        print(attack_bundle(bundle, classifier, dataset, args.steps), flush=True)


if __name__ == "__main__":
    main()
