"""The public interfaces of a user's classes. A loss, an adversary or a channel need not inherit from its protocol."""

from funnel.channels.fading import Channel
from funnel.channels.schemes import PilotScheme, Scheme
from funnel.models.adversary import Adversary
from funnel.training.losses import PrivacyBatch, PrivacyLoss

__all__ = ["Adversary", "Channel", "PilotScheme", "PrivacyBatch", "PrivacyLoss", "Scheme"]
