import pytest
import torch
import transformers

from funnel.audit.auditor import AuditCondition, LeakageAuditor
from funnel.audit.classifier import ClassifierTrainer
from funnel.audit.settings import AttackerSettings, AuditSettings, Threat
from funnel.models.device import CPU
from funnel.models.link import restore_link
from funnel.training.settings import TrainingSettings, TrialConfig
from funnel.training.task import run_task
from funnel.training.trainer import Trainer


def test_every_attacker_kind_extracts_the_tint_from_an_undefended_link(digits, tmp_path, monkeypatch):
    monkeypatch.setattr("funnel.audit.settings.MIN_RECEPTIONS", 200)
    monkeypatch.setattr("funnel.audit.auditor.BATCH_SIZE", 64)
    backbone_configs = {
        "convolutional": transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1]),
        "transformer": transformers.Dinov2Config(
            hidden_size=48, num_hidden_layers=1, num_attention_heads=2, patch_size=2
        ),
    }
    kinds = ("dense", "convnet", "decoder", "reconstructor", "resnet18")
    attackers = [AttackerSettings(kind=kind, steps=25) for kind in kinds]
    for name, backbone_config in backbone_configs.items():
        torch.manual_seed(0)
        transformers.AutoModel.from_config(backbone_config).save_pretrained(tmp_path / name)
        attackers.append(AttackerSettings(kind="pretrained", model=str(tmp_path / name), steps=40))

    config = TrialConfig(training=TrainingSettings(w=0, steps=200))
    link_weights = run_task(Trainer(config, digits, CPU)).serialize_weights()
    auditor = LeakageAuditor(
        restore_link(link_weights, config.link, config.model, digits.image_shape, CPU),
        conditions=[AuditCondition(config.link.channel, Threat().to_wiretap(config.link.channel))],
        dataset=digits,
        settings=AuditSettings(attackers=tuple(attackers)),
        classifier_weights=[run_task(ClassifierTrainer(digits, 0, 20, CPU))],
        device=CPU,
    )
    bits_by_attacker = {attack.attacker: attack.scores["test"].bits.value for attack in run_task(auditor)[0].attacks}
    assert len(bits_by_attacker) == 8
    assert min(bits_by_attacker.values()) > 0.5, bits_by_attacker
    assert bits_by_attacker["ensemble"] == pytest.approx(2, abs=0.15)
