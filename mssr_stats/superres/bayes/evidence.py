"""Fit one channel of one tile: the posterior mean, and everything that it is conditional on.

Each round solves for the mean, and then updates the noise, the prior, the weights and the motion.
The noise and the prior's strength follow MacKay's fixed point for the evidence:

    noise^2 = |y - A mean|^2 / (n - gamma)        strength = gamma / (mean' Q mean)

Here gamma = trace(P^-1 A' W A) counts the parameters that the data determine. It is estimated as
b' P^-1 b, for a random b with covariance A' W A.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from mssr_stats.runtime import thread_map
from mssr_stats.superres.bayes import outliers
from mssr_stats.superres.bayes.channel import ChannelFit
from mssr_stats.superres.bayes.edge_prior import EdgePrior
from mssr_stats.superres.bayes.refinement import refined
from mssr_stats.superres.bayes.settings import BayesOptions
from mssr_stats.superres.bayes.solver import GaussianSystem, to_cosines
from mssr_stats.superres.bayes.stationary_prior import StationaryPrior
from mssr_stats.superres.imaging.observations import Observations
from mssr_stats.superres.imaging.repeats import noise_level, varying

_WORTH_THREADS = 30_000  # fine pixels


class EvidenceMaximiser:
    """One fit's state between rounds, each of which raises the evidence.

    A colour-difference channel is given the brightness channel's fit as `leader`, and takes its
    edges and its doubts from it.
    """

    def __init__(
        self,
        data: Observations,
        options: BayesOptions,
        start: np.ndarray | None = None,
        leader: ChannelFit | None = None,
    ) -> None:
        self.data, self.options, self.leader = data, options, leader
        self.settings = options.settings
        self.guide = None if leader is None else leader.image
        enlarged = data.enlarged() if start is None or leader is None else start
        self.image = enlarged if start is None else start
        self.seen = data.weights > 0
        self.count = max(int(self.seen.sum()), 1)
        self.trust, variance = np.ones_like(data.weights), 0.0
        if leader is None:
            first, variance = outliers.first_trust(data, enlarged, self.settings)
            self._set_trust(first)
        else:
            self.trust, variance = leader.trust, leader.noise**2
        self.noise = options.noise or max(float(np.sqrt(variance)), 5 * self.settings.noise_floor)
        self.noise_known, self.discount = options.noise is not None, 1.0

        self.area = float(self.seen.sum(axis=(1, 2)).max())
        self.lone = self.count < self.settings.lone_frames * self.area
        self.determined = 0.5 * self.area
        self.prior: EdgePrior | StationaryPrior
        if options.prior != "edge":
            length = options.length or (6.0 if options.prior == "matern" else 1.2) * data.scale
            self.prior = StationaryPrior(
                options.prior, data.fine_shape, length, options.strength or 1.0
            )
        elif start is None and leader is None:
            self.prior = self._balanced(EdgePrior.uniform(self.image), None)
        else:
            self.prior = self.adapted_prior()

        # A small problem needs several probes for the same accuracy of gamma.
        known = (options.noise, options.strength, options.length or options.prior == "edge")
        probes = 0 if all(known) else int(np.clip(1000 // max(self.area, 1), 1, 4))
        signs = np.random.default_rng(options.seed).integers(
            0, 2, (probes, *data.values.shape), "i1"
        )
        self.signs = 2 * signs - 1
        self.probes = np.zeros((probes, *data.fine_shape), np.float32)
        self.responses = list(np.zeros_like(self.probes))
        if options.noise is None and self.lone:
            self._settle_noise()

    def solve(self) -> None:
        """Update the mean and gamma, given all else."""
        self._assemble()

        def respond(index: int) -> np.ndarray:
            if index < 0:
                return self.system.mean(self.data.values, self.image, self.settings.tolerance, 25)
            self.probes[index] = self.operator.adjoint(np.sqrt(self.precisions) * self.signs[index])
            return self.system.solve(
                self.probes[index], self.responses[index], self.settings.tolerance, 15
            )

        n_jobs = self.options.n_jobs if self.image.size > _WORTH_THREADS else 1
        self.image, *self.responses = thread_map(respond, range(-1, len(self.probes)), n_jobs)
        if len(self.probes):
            self.determined = (self.probes * self.responses).sum(dtype=float) / len(self.probes)
        elif isinstance(self.prior, EdgePrior):  # what the known strength implies
            self.determined = self.energy(self.prior) / self.settings.adapted_strength
        self.determined = float(np.clip(self.determined, 1e-3, 0.995 * self.count))

    def resolved(self) -> np.ndarray:
        """Return the share of each cosine that the data determine; the shares sum to gamma."""
        pairs = zip(self.probes, self.responses, strict=True)
        return np.mean(
            [to_cosines(probe) * to_cosines(response) for probe, response in pairs], axis=0
        )

    def update(self) -> None:
        """Update the noise, the weights, the motion and the prior, given the mean."""
        data, options = self.data, self.options
        residuals = data.values - self.operator.forward(self.image)
        odds = self._odds()
        left = 1 / (1 + np.float32(odds) * self.trust)
        squares = residuals**2 * data.weights
        if not self.noise_known:
            freedom = (self.trust * left * self.seen).sum(dtype=float)
            variance = (self.trust * squares).sum(dtype=float) / max(freedom, 1e-6)
            self.noise = max(float(np.sqrt(variance)), self.settings.noise_floor)
        if options.refine and len(residuals) > 1:
            slopes = self.operator.gradient(self.image)
            self.data = refined(
                data,
                options.refine,
                residuals / np.maximum(left, 0.5),
                slopes,
                self.precisions,
                self.settings,
            )
        if options.robust:
            # What the other observations would predict for each one, against how well they can.
            surprise = squares / (left**2 * np.float32((1 + odds) * self.noise**2))
            trust = outliers.trust(surprise, self.seen, self.settings, (1 + odds) ** 0.5)
            self.discount = self._discount()
            self._set_trust(trust * np.float32(self.discount))
        self._update_prior()

    def run(self, rounds: int) -> ChannelFit:
        """Update the mean and the rest in turn until they settle, and end on a converged mean."""
        for done in range(1, rounds + 1):
            noise, trust = self.noise, self.trust
            self.solve()
            self.update()
            settled = (
                abs(self.noise / noise - 1) < 0.03 and np.abs(self.trust - trust).mean() < 0.002
            )
            if settled and done >= 3 and isinstance(self.prior, EdgePrior):
                break
        self._assemble()
        self.image = self.system.mean(
            self.data.values, self.image, self.settings.tolerance / 5, 200
        )
        length = None if isinstance(self.prior, EdgePrior) else self.prior.length
        agreement = np.minimum(self.trust / np.float32(self.discount), 1)
        state = self.data, self.trust, agreement, self.image, self.noise, self.prior.strength
        return ChannelFit(
            *state, self.options, length, self.guide, self.determined, discount=self.discount
        )

    def _assemble(self) -> None:
        self.operator = self.data.operator(self.options.order)
        self.precisions = self.data.weights * self.trust / np.float32(self.noise**2)
        self.system = GaussianSystem(self.operator, self.precisions, self.prior)

    def _update_prior(self) -> None:
        if isinstance(self.prior, EdgePrior):
            self.prior = self.adapted_prior()
        elif len(self.probes):
            self.prior = self.prior.refitted(
                self.image, self.resolved(), self.options.strength, self.options.length
            )

    def _settle_noise(self) -> None:
        """Fix a lone frame's noise beforehand, because an adaptive prior would take it for detail.

        The quietest parts of the frame give an upper bound, which a uniform prior may lower.
        """
        prior, fullest = self.prior, int(self.seen.sum(axis=(1, 2)).argmax())
        self.noise = self.noise_bound(fullest, self.seen[fullest])
        for _ in range(4):
            self.prior = self._balanced(EdgePrior.uniform(self.image), None)
            self.solve()
            residuals = self.data.values - self.operator.forward(self.image)
            ratio = (self.precisions * residuals**2).sum(dtype=float) / (
                self.count - self.determined
            )
            self.noise = max(self.noise * min(float(ratio), 1.0), self.settings.noise_floor)
        self.prior = self.adapted_prior() if isinstance(prior, EdgePrior) else prior
        self.noise_known = True

    def _discount(self) -> float:
        """Return a weight for the other frames, under 1 if they differ by more than noise.

        Residuals larger than the reference frame's own finest detail are differences between the
        frames, such as their motion blur. These are coherent, and would pass for aliased detail.
        """
        if self.noise_known or self.leader is not None:
            return 1.0
        ratio = self.finest_detail / self.noise
        return float(np.clip(ratio**2, self.settings.least_discount, 1))

    @cached_property
    def finest_detail(self) -> float:
        """The most noise that the reference frame can hold."""
        own = self.data.reference
        where = self.seen[own] & varying(self.data.values[own])
        return self.noise_bound(own, where) if where.sum() > 100 else np.inf

    def noise_bound(self, index: int, where: np.ndarray) -> float:
        """Return `noise_level` of one frame, for an observation of unit weight."""
        level = noise_level(self.data.values[index], where)
        weight = float(np.median(self.data.weights[index][where])) if level else 1.0
        return max(level * weight**0.5, self.settings.noise_floor)

    def _set_trust(self, trust: np.ndarray) -> None:
        if not self.options.robust:
            return
        if self.options.robust != "all":
            trust[self.data.reference] = 1
        self.trust = trust if self.leader is None else np.minimum(trust, self.leader.trust)

    def adapted_prior(self) -> EdgePrior:
        """Return the edge prior around the present mean."""
        return self._balanced(
            EdgePrior.around(self.image, self.guide, self.settings), self.options.strength
        )

    def energy(self, prior: EdgePrior) -> float:
        """Return mean' Q mean."""
        return float((self.image * prior.precision(self.image)).sum(dtype=float))

    def _balanced(self, prior: EdgePrior, strength: float | None) -> EdgePrior:
        """Give a prior of unit strength the known strength, or else MacKay's."""
        if strength is None:
            strength = float(
                np.clip(
                    self.settings.adapted_strength * self.determined / (self.energy(prior) + 1e-9),
                    1e-3,
                    1e2,
                )
            )
        return replace(prior, strength=strength)

    def _odds(self) -> float:
        """Return the variance with which the others predict an observation, over the noise's.

        It is the value at which the leverages, odds x trust / (1 + odds x trust), sum to gamma.
        """
        sample = self.trust[self.seen][:: 1 + self.count // 4000]
        odds = np.geomspace(1e-3, 1e3, 31, dtype=np.float32)
        means = (1 - 1 / (1 + odds[:, None] * sample)).sum(axis=1) / max(len(sample), 1)
        return float(np.exp(np.interp(self.determined / self.count, means, np.log(odds))))
