"""What the sampler assumes before any trial has finished.

The constants are rough fits to sweeps of the `quick` and `cifar10` specs. The sampler's Gaussian processes correct
them on any other problem.
"""

import math
from typing import Any

from funnel.sweep.spec.model import SIGNAL_SHARE_PARAM

UNDEFENDED_POINT = (0.97, 0.85)  # the SSIM and the leakage fraction of a typical undefended link
LOGIT_STDS = (0.7, 0.4)  # of the two Gaussian processes
LOGIT_DECREASE_PER_LOG_ATTENUATION = 0.55
ATTENUATION_PER_WEIGHT = 200  # converts w / α to the inverse signal share that costs as much SSIM
ADVERSARY_PARAMS = {"eves", "eve_snr_db", "eve_steps", "eve_learning_rate", "colluding", "knows_channel"}
DEFENSE_PARAMS = {SIGNAL_SHARE_PARAM, "w", "alpha", "loss", *ADVERSARY_PARAMS}


def compute_prior_shift(params: dict[str, Any]) -> tuple[float, float]:
    """Return the prior decrease in logit(SSIM) for `params`, and the fraction of it that is due to the weight w."""
    inverse_signal_share = 1 / params[SIGNAL_SHARE_PARAM]
    adversarial_attenuation = ATTENUATION_PER_WEIGHT * params["w"] / (params["alpha"] + 0.01)
    attenuation = inverse_signal_share + adversarial_attenuation
    return LOGIT_DECREASE_PER_LOG_ATTENUATION * math.log(attenuation), adversarial_attenuation / attenuation
