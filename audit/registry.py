"""The registry of attackers. To add one, write its builder in `attackers.py` and add a row here.

Specs are validated against this table, so this module does not import PyTorch.
"""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class OptimizerConfig:
    adam_lr: float  # the peak learning rate
    muon_lr: float | None = None  # the same for convolutions without a bias; if it is None, Adam trains them too
    use_cuda_graph: bool = True


FROM_SCRATCH = OptimizerConfig(adam_lr=5e-3, muon_lr=0.08)
FINE_TUNING = OptimizerConfig(adam_lr=2e-3, muon_lr=0.014)
LONG_FINE_TUNING = OptimizerConfig(adam_lr=1e-3, muon_lr=0.009)  # a higher rate loses what earlier rounds learned
THIRD_PARTY = OptimizerConfig(adam_lr=2e-3, use_cuda_graph=False)  # their operations may not be capturable


@dataclass(frozen=True, kw_only=True)
class AttackerTraits:
    entry_point: str  # its builder, as `module:function`
    optimizer: OptimizerConfig
    cost: float  # of training on one image, relative to a training step of the default link
    step_fraction: float = 1  # of `audit.steps`; it is lower for a kind that stops improving early
    uses_reconstructor: bool = False


BUILT_IN_ATTACKERS = {
    "dense": AttackerTraits(
        entry_point="funnel.audit.attackers:build_dense",
        optimizer=OptimizerConfig(adam_lr=4e-3),
        cost=0.4,
        step_fraction=0.5,
    ),
    "convnet": AttackerTraits(
        entry_point="funnel.audit.attackers:build_convnet", optimizer=FROM_SCRATCH, cost=0.7, step_fraction=0.25
    ),
    "decoder": AttackerTraits(
        entry_point="funnel.audit.attackers:build_decoder", optimizer=FINE_TUNING, cost=1.5, step_fraction=0.25
    ),
    "reconstructor": AttackerTraits(
        entry_point="funnel.audit.attackers:build_reconstructor",
        optimizer=FINE_TUNING,
        cost=2.3,
        uses_reconstructor=True,
    ),
    "resnet18": AttackerTraits(entry_point="funnel.audit.attackers:build_resnet18", optimizer=FROM_SCRATCH, cost=5),
    "pretrained": AttackerTraits(entry_point="funnel.audit.attackers:build_pretrained", optimizer=THIRD_PARTY, cost=30),
}
CUSTOM_ATTACKER = AttackerTraits(entry_point="funnel.audit.attackers:build_custom", optimizer=THIRD_PARTY, cost=1)
