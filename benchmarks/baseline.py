"""The baseline: the papers' trainer and an Optuna sweep, in plain PyTorch with CompressAI and torchmetrics.

    python benchmarks/baseline.py step DATA.npz [--amp]         prints the median seconds of a minimax step
    python benchmarks/baseline.py sweep DATA.npz OUT [--amp]    runs a sweep that trains each trial from scratch

DATA.npz has x_train and x_test (uint8, N x H x W x 3), y_train and y_test. `--amp` enables bfloat16 autocast and the
channels-last memory format. The sweep writes each trial's bundle to OUT/NUMBER, and its metrics to OUT/trials.jsonl.
It uses no Funnel code, and spends no time on Ray, MLflow or an audit.
"""

import argparse
import json
import math
import multiprocessing
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from compressai.layers import GDN
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.functional.image import structural_similarity_index_measure as compute_ssim

ANTENNA_COUNT = 4
RECEIVED_CHANNELS = 32  # on a grid of H/4 x W/4, this makes k/n = 1/3
BOB_SNR_DB = 20.0
WARM_UP_STEPS = 5
SWEEP_BATCH_SIZE, SWEEP_STEPS = 64, 2000


class Encoder(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        layers = []
        for in_channels, kernel_size, stride in [(3, 9, 2), (width, 5, 2), (width, 5, 1), (width, 5, 1)]:
            layers += [nn.Conv2d(in_channels, width, kernel_size, stride, kernel_size // 2), GDN(width), nn.PReLU()]
        self.layers = nn.Sequential(*layers, nn.Conv2d(width, ANTENNA_COUNT * RECEIVED_CHANNELS, 5, 1, 2))

    def forward(self, images: Tensor) -> Tensor:
        x = self.layers(images).float().reshape(images.shape[0], ANTENNA_COUNT, -1, 2)
        return x * torch.rsqrt(x.square().sum((1, 2, 3), keepdim=True) / x.shape[2])


class Decoder(nn.Module):
    def __init__(self, width: int, grid: tuple[int, int]):
        super().__init__()
        layers = [nn.Flatten(), nn.Unflatten(1, (RECEIVED_CHANNELS, *grid))]
        for in_channels, stride in [(RECEIVED_CHANNELS, 1), (width, 1), (width, 1), (width, 2)]:
            convolution = nn.ConvTranspose2d(in_channels, width, 5, stride, 2, stride - 1)
            layers += [convolution, GDN(width, inverse=True), nn.PReLU()]
        self.layers = nn.Sequential(*layers, nn.ConvTranspose2d(width, 3, 9, 2, 4, 1), nn.Sigmoid())

    def forward(self, received: Tensor) -> Tensor:
        return self.layers(received).float()


def build_adversary(grid: tuple[int, int], class_count: int) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(), nn.Unflatten(1, (RECEIVED_CHANNELS, *grid)),
        nn.Conv2d(RECEIVED_CHANNELS, 32, 3, 1, 1), nn.PReLU(),
        nn.Conv2d(32, 64, 3, 2, 1), nn.PReLU(),
        nn.Flatten(), nn.Linear(64 * math.ceil(grid[0] / 2) * math.ceil(grid[1] / 2), 128), nn.PReLU(),
        nn.Linear(128, class_count),
    )  # fmt: skip


def apply_rayleigh_channel(codewords: Tensor, snr_db: float) -> Tensor:
    """Return the received signal, `[B, symbols, 2]`, for `codewords`, `[B, antennas, symbols, 2]`."""
    x = torch.view_as_complex(codewords.contiguous())
    gains = torch.randn(len(x), ANTENNA_COUNT, 1, dtype=x.dtype, device=x.device)
    y = (gains * x).sum(1)
    return torch.view_as_real(y + 10 ** (-snr_db / 20) * torch.randn_like(y))


class MinimaxGame:
    def __init__(self, args: argparse.Namespace, w: float, alpha: float, eve_snr_db: float, eve_count: int):
        torch.set_num_threads(args.threads)
        self.args, self.w, self.alpha, self.eve_snr_db = args, w, alpha, eve_snr_db
        self.memory_format = torch.channels_last if args.amp else torch.contiguous_format
        arrays = np.load(args.npz_path)
        self.train_set, self.test_set = (
            TensorDataset(
                torch.from_numpy(arrays[f"x_{split}"]).permute(0, 3, 1, 2),
                torch.from_numpy(arrays[f"y_{split}"]).long().flatten(),
            )
            for split in ("train", "test")
        )
        images, labels = self.train_set.tensors
        grid, class_count = (images.shape[2] // 4, images.shape[3] // 4), int(labels.max()) + 1
        self.encoder, self.decoder = Encoder(args.width), Decoder(args.width, grid)
        self.adversaries = nn.ModuleList(build_adversary(grid, class_count) for _ in range(eve_count))
        link = nn.ModuleList([self.encoder, self.decoder])
        for module in (link, self.adversaries):
            module.to(args.device, memory_format=self.memory_format)
        self.link_optimizer = torch.optim.Adam(link.parameters(), args.lr)
        self.adversary_optimizer = torch.optim.Adam(self.adversaries.parameters(), args.lr)

    def prepare_batch(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        images = images.to(self.args.device).div(255).contiguous(memory_format=self.memory_format)
        return images, labels.to(self.args.device)

    def iterate_batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        while True:
            for batch in DataLoader(self.train_set, self.args.batch, shuffle=True, drop_last=True):
                yield self.prepare_batch(*batch)

    def run_network(self, network: nn.Module, inputs: Tensor) -> Tensor:
        with torch.autocast(self.args.device, torch.bfloat16, enabled=self.args.amp):
            return network(inputs).float()

    def compute_adversary_logits(self, codewords: Tensor) -> list[Tensor]:
        return [
            self.run_network(adversary, apply_rayleigh_channel(codewords, self.eve_snr_db))
            for adversary in self.adversaries
        ]

    def step(self, images: Tensor, labels: Tensor) -> float:
        """Update the link and then the adversaries, and return the adversaries' loss."""
        codewords = self.run_network(self.encoder, images)
        decoded = self.run_network(self.decoder, apply_rayleigh_channel(codewords, BOB_SNR_DB))
        distortion = F.mse_loss(decoded, images) + self.alpha * (1 - compute_ssim(decoded, images, data_range=1.0))
        privacy_loss = sum(-logits.log_softmax(1).mean() for logits in self.compute_adversary_logits(codewords))
        self.link_optimizer.zero_grad()
        (distortion + self.w * privacy_loss / len(self.adversaries)).backward()
        nn.utils.clip_grad_norm_(self.link_optimizer.param_groups[0]["params"], 1.0)
        self.link_optimizer.step()

        adversary_logits = self.compute_adversary_logits(codewords.detach())
        adversary_loss = sum(F.cross_entropy(logits, labels) for logits in adversary_logits)
        self.adversary_optimizer.zero_grad()
        adversary_loss.backward()
        self.adversary_optimizer.step()
        return adversary_loss.item()

    @torch.no_grad()
    def compute_objectives(self) -> tuple[float, float]:
        """Return Bob's SSIM, and the leakage in bits as the papers measure it: to the training adversaries."""
        images, labels = self.prepare_batch(*self.test_set[:2000])
        codewords = self.encoder(images)
        ssim = compute_ssim(self.decoder(apply_rayleigh_channel(codewords, BOB_SNR_DB)), images, data_range=1.0)
        entropy = torch.special.entr(torch.bincount(labels) / len(labels)).sum()
        cross_entropy = min(F.cross_entropy(logits, labels) for logits in self.compute_adversary_logits(codewords))
        return ssim.item(), max(0.0, (entropy - cross_entropy).item() / math.log(2))

    def export_bundle(self, directory: Path) -> None:
        directory.mkdir(parents=True)
        images = self.train_set[:4][0].div(255).contiguous()
        encoder, decoder = (
            module.to("cpu", memory_format=torch.contiguous_format).eval() for module in (self.encoder, self.decoder)
        )
        received = apply_rayleigh_channel(encoder(images).detach(), BOB_SNR_DB)
        for name, module, example in [("encoder", encoder, images), ("decoder", decoder, received)]:
            program = torch.export.export(module, (example,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
            torch.export.save(program, directory / f"{name}.pt2")
        manifest = {"image_shape": list(images.shape[1:]), "antennas": ANTENNA_COUNT, "symbols": received.shape[1]}
        (directory / "link.json").write_text(json.dumps(manifest))


def time_step(args: argparse.Namespace) -> float:
    """Return the median seconds of a step, including the loading of its batch."""
    game = MinimaxGame(args, w=0.1, alpha=0.1, eve_snr_db=15.0, eve_count=args.eves)
    batches, durations = game.iterate_batches(), []
    for _ in range(WARM_UP_STEPS + args.steps):
        started_at = time.perf_counter()
        game.step(*next(batches))
        durations.append(time.perf_counter() - started_at)
    return statistics.median(durations[WARM_UP_STEPS:])


def run_trial(args: argparse.Namespace, number: int, params: dict) -> tuple[tuple[float, float], float]:
    """Train and export one link. Return its objectives, and the Unix time at which they were known."""
    torch.manual_seed(args.seed + number)
    game = MinimaxGame(args, params["w"], params["alpha"], params["eve_snr_db"], params["eves"])
    for batch in islice(game.iterate_batches(), args.steps):
        game.step(*batch)
    objectives, finished_at = game.compute_objectives(), time.time()
    game.export_bundle(args.output_directory / str(number))
    return objectives, finished_at


def run_sweep(args: argparse.Namespace) -> None:
    import optuna

    sampler = optuna.samplers.TPESampler(seed=args.seed, n_startup_trials=6)
    study = optuna.create_study(directions=["maximize", "minimize"], sampler=sampler)
    args.output_directory.mkdir(parents=True)
    started_at, running_trials = time.time(), {}
    with ProcessPoolExecutor(args.workers, multiprocessing.get_context("spawn")) as pool:
        while running_trials or len(study.trials) < args.trials:
            while len(running_trials) < args.workers and len(study.trials) < args.trials:
                trial = study.ask()
                trial.suggest_float("w", 1e-3, 10, log=True)
                trial.suggest_float("alpha", 1e-2, 1, log=True)
                trial.suggest_float("eve_snr_db", 5, 25)
                trial.suggest_int("eves", 1, 3)
                running_trials[pool.submit(run_trial, args, trial.number, trial.params)] = trial
            for future in wait(running_trials, return_when=FIRST_COMPLETED).done:
                trial, ((ssim, bits), finished_at) = running_trials.pop(future), future.result()
                study.tell(trial, (ssim, bits))
                row = {"trial": trial.number, "seconds": finished_at - started_at, **trial.params}
                with (args.output_directory / "trials.jsonl").open("a") as log:
                    print(json.dumps(row | {"ssim": ssim, "cotrained_bits": bits}), file=log)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    subparsers = parser.add_subparsers(dest="command", required=True)
    step_parser, sweep_parser = subparsers.add_parser("step"), subparsers.add_parser("sweep")
    for subparser in (step_parser, sweep_parser):
        subparser.add_argument("npz_path", type=Path, metavar="DATA.npz")
        subparser.add_argument("--amp", action="store_true")
        subparser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
        subparser.add_argument("--threads", type=int, default=1)
        subparser.add_argument("--width", type=int, default=32)
        subparser.add_argument("--lr", type=float, default=1e-3)
    step_parser.add_argument("--batch", type=int, default=128)
    step_parser.add_argument("--eves", type=int, default=3)
    step_parser.add_argument("--steps", type=int, default=30)
    sweep_parser.add_argument("output_directory", type=Path, metavar="OUT")
    sweep_parser.add_argument("--batch", type=int, default=SWEEP_BATCH_SIZE)
    sweep_parser.add_argument("--steps", type=int, default=SWEEP_STEPS)
    sweep_parser.add_argument("--trials", type=int, default=12)
    sweep_parser.add_argument("--workers", type=int, default=2)
    sweep_parser.add_argument("--seed", type=int, default=0)
    return parser


def main() -> None:
    args = build_parser().parse_args()
    if args.command == "step":
        print(f"{time_step(args):.5f}")
    else:
        run_sweep(args)


if __name__ == "__main__":
    main()
