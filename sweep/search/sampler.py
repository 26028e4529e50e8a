"""An Optuna sampler that maximises the expected hypervolume improvement.

The objectives, SSIM and the leakage fraction, are strongly correlated. One Gaussian process therefore predicts the
logit of SSIM, and a second one the difference between the logits of leakage and SSIM.
"""

from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial
from scipy.special import expit, logit
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern

from funnel.sweep.analysis.pareto import compute_hypervolume_improvement
from funnel.sweep.search import prior
from funnel.sweep.search.space import SearchSpace, decode_quantile, encode_value

type Array = NDArray[np.float64]
type Params = dict[str, Any]

CANDIDATE_COUNT = 1024
ANTITHETIC_PAIR_COUNT = 8
# Each is a kernel and a noise variance. The first suits a problem that is close to the prior.
KERNELS = [
    (0.3 * RBF(0.5), 0.02),
    *((scale * Matern(length, nu=2.5), noise) for scale, length, noise in product((1, 8), (0.5, 1.2), (0.02, 0.3))),
]
MIN_TRIALS_TO_SELECT_KERNEL = 8


class HypervolumeImprovementSampler(BaseSampler):
    """Samples `space`. `default_params` has the spec's w, α and signal share, which apply if they are not searched.

    Hypervolume counts above both `mean_image_ssim` and `min_ssim`. In the study, the trial without parameters is the
    undefended link, and a running trial whose SSIM is known has it as the user attribute `ssim`.
    """

    def __init__(self, space: SearchSpace, default_params: Params, mean_image_ssim: float, min_ssim: float, seed: int):
        self.space, self.default_params, self.rng = space, default_params, np.random.default_rng(seed)
        self.lowest_ssim = min(mean_image_ssim, 0.9)
        self.reference_ssim = max(self.lowest_ssim, min_ssim)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> SearchSpace:
        return self.space

    def sample_independent(self, study: Study, trial: FrozenTrial, name: str, distribution: BaseDistribution) -> Any:
        return decode_quantile(distribution, self.rng.random())

    def sample_relative(self, study: Study, trial: FrozenTrial, search_space: SearchSpace) -> Params:
        previous = [other for other in study.get_trials(deepcopy=False) if other.number != trial.number]
        undefended_point = next((_get_point(other) for other in previous if not other.params), np.full(2, np.nan))
        undefended_point = np.where(np.isnan(undefended_point), prior.UNDEFENDED_POINT, undefended_point)
        observed_params = [{"w": 0}, *(other.params for other in previous if other.params)]
        observed_points = np.array([undefended_point, *(_get_point(other) for other in previous if other.params)])

        candidates = [self._sample_candidate() for _ in range(CANDIDATE_COUNT)]
        logits, observed_count = self._to_logits(observed_points), len(observed_params)
        mean, std = self._predict([self.default_params | params for params in observed_params + candidates], logits)
        expected_points = self._to_points(np.where(np.isnan(logits), mean[:observed_count], logits))
        normal_samples = self.rng.standard_normal((ANTITHETIC_PAIR_COUNT, 1, 2)) * prior.LOGIT_STDS
        sampled_logits = mean[observed_count:] + std[observed_count:] * np.concatenate(
            [normal_samples, -normal_samples]
        )
        gains = compute_hypervolume_improvement(self._to_points(sampled_logits), expected_points, self.reference_ssim)
        return candidates[int(gains.mean(0).argmax())]

    def _sample_candidate(self) -> Params:
        """The optimum is often at a bound of its range, so each bound gets a twelfth of the samples."""
        return {name: decode_quantile(domain, self.rng.uniform(-0.1, 1.1)) for name, domain in self.space.items()}

    def _predict(self, params_list: list[Params], logits: Array) -> tuple[Array, Array]:
        """Return the mean and standard deviation, each `[N, 2]`, given the `logits` of the first items, or NaN."""
        shift, adversarial_fraction = np.hsplit(np.array([prior.compute_prior_shift(p) for p in params_list]), 2)
        columns = [shift / 4, adversarial_fraction / 2]
        for name, distribution in self.space.items():
            # If w has little effect, `shift` explains almost everything, and the adversary's settings are irrelevant.
            weight = 0.15 + 0.85 * adversarial_fraction if name in prior.DEFENSE_PARAMS else 1
            columns.append(weight * np.array([encode_value(distribution, params.get(name)) for params in params_list]))
        features, mean = np.hstack(columns), logits[0] + (shift[0] - shift) * [1, 0]
        std = np.empty_like(mean)
        for axis in range(2):
            observed = np.flatnonzero(~np.isnan(logits[:, axis]))
            model = _fit_gaussian_process(features[observed], logits[observed, axis] - mean[observed, axis])
            residual, std[:, axis] = model.predict(features, return_std=True)
            mean[:, axis] += residual
        return mean, std

    def _to_logits(self, points: Array) -> Array:
        normalized = (points - [self.lowest_ssim, 0]) / [1 - self.lowest_ssim, 1]
        ssim_logit, leakage_logit = logit(normalized.clip(0.02, 0.98)).T
        return np.stack([ssim_logit, leakage_logit - ssim_logit], 1)

    def _to_points(self, logits: Array) -> Array:
        points: Array = expit(logits.cumsum(-1)) * [1 - self.lowest_ssim, 1] + [self.lowest_ssim, 0]
        return points


def _fit_gaussian_process(features: Array, residuals: Array) -> GaussianProcessRegressor:
    """Return the model with the highest marginal likelihood. A few trials cannot decide that, and get the first."""
    kernels = KERNELS if len(features) >= MIN_TRIALS_TO_SELECT_KERNEL else KERNELS[:1]
    models = (
        GaussianProcessRegressor(DotProduct(1) + kernel, alpha=noise, optimizer=None).fit(features, residuals)
        for kernel, noise in kernels
    )
    return max(models, key=lambda model: model.log_marginal_likelihood_value_)


def _get_point(trial: FrozenTrial) -> Array:
    """Return the trial's SSIM and leakage fraction, with NaN for one that is not known yet."""
    return np.array(trial.values or [trial.user_attrs.get("ssim"), None], dtype=float)
