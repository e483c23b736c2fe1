"""Which answer `cluster` gives: the rule says what is settled, and a vote decides the rest."""

from dataclasses import dataclass

import numpy as np

from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.grouping.candidates import Search
from mssr_stats.mixture.grouping.rule import STRAY, Answer
from mssr_stats.mixture.grouping.stability import STABLE, stability
from mssr_stats.mixture.grouping.vote import Vote

MISFIT = 0.176
"""What a Gaussian loses for each row on a uniform variable: a gain that shape alone may bring."""

MAJORITY = 0.5
"""The support that makes groups firm, and that it takes to divide what the rule left as one."""

_FALLBACKS = 2


@dataclass(frozen=True)
class Ballot:
    """A mixture with the group of each of its components, and the support for those groups."""

    mixture: Mixture
    owners: np.ndarray
    support: float
    judged: Answer | None

    @property
    def n_groups(self) -> int:
        """The number of groups."""
        return int(self.owners.max()) + 1


class Choice:
    """The answers of a search, in the order of preference.

    Attributes:
        ballots: Every reading of a mixture as groups, by falling support. Where Gaussians fit best
            of all their scores can be trusted, and those that have one come first, by score.
        is_open: Whether the vote may change the number of groups, since one flexible population
            for each of the rule's islands leaves much that a mixture explains.
        favourite: The first ballot that the rule allows.
    """

    def __init__(self, search: Search) -> None:
        self.search, self._vote = search, Vote(search.judge.table, search.mixtures)
        self.ballots = self._ballots()
        ruled = next(own for own in self.ballots if own.judged is search.answers[0])
        self.is_open = not search.gaussians_fit and search.unexplained() > MISFIT
        self.favourite = next((own for own in self.ballots if self._allows(ruled, own)), ruled)

    def best(self, n_groups: int | None = None) -> Ballot:
        """Return the favourite, or the best ballot with that many groups."""
        for ballot in (self.favourite, *self.ballots):
            if n_groups in (None, ballot.n_groups):
                return ballot
        offered = ", ".join(map(str, sorted({ballot.n_groups for ballot in self.ballots})))
        raise ValueError(
            f"No model has {n_groups} groups of 2% of the rows or more. Choose from {offered}."
        )

    def answer(self, ballot: Ballot) -> Answer:
        """Return a ballot with its valleys and its score."""
        return ballot.judged or self.search.apart(ballot.mixture)

    def stable(self, n_groups: int | None) -> tuple[Answer, np.ndarray]:
        """Return the answer to take, and the `stability` of its groups.

        That is the best one, unless resampling breaks up one of its groups and a runner-up with
        fewer groups holds together. Gaussians that fit best of all are taken as SBC counts them.
        """
        best = answer = self.answer(self.best(n_groups))
        first = found = stability(best, self.search.problem_of(best.mixture))
        trusted = self.search.gaussians_fit and best.mixture.shape == "gaussian"
        for _ in range(0 if n_groups or trusted else _FALLBACKS):
            fewer = (self.answer(own) for own in self.ballots if own.n_groups < answer.n_groups)
            if not found.min() < STABLE or not (own := next(filter(_divides, fewer), None)):
                break
            answer, found = own, stability(own, self.search.problem_of(own.mixture))
        return (answer, found) if found.min() >= STABLE else (best, first)

    def _ballots(self) -> list[Ballot]:
        vote, answers = self._vote, self.search.answers
        readings: list[tuple[Mixture, np.ndarray, Answer | None]]
        readings = [(own.mixture, own.owners, own) for own in answers]
        judged = {id(own.mixture) for own in answers}
        for mixture in (one for one in vote.voters if id(one) not in judged):
            if (owners := self.search.judge.owners(mixture, vote.components(mixture))) is not None:
                readings.append((mixture, owners, None))
        supports = vote.support([owners[vote.components(one)] for one, owners, _ in readings])
        ballots = [
            Ballot(mixture, owners, support if owners.max() else 0.0, answer)
            for (mixture, owners, answer), support in zip(readings, supports, strict=True)
        ]
        kept = len(answers) * self.search.gaussians_fit
        return ballots[:kept] + sorted(ballots[kept:], key=lambda own: -round(own.support, 6))

    def _allows(self, ruled: Ballot, ballot: Ballot) -> bool:
        """Tell whether a ballot keeps the rule's valleys, and its number if that is settled."""
        if ballot.n_groups != ruled.n_groups and not self.is_open:
            return False
        if ruled.n_groups == 1:
            return ballot is ruled or ballot.support > MAJORITY
        islands = self.answer(ruled).islands[self._vote.components(ruled.mixture)]
        groups = ballot.owners[self._vote.components(ballot.mixture)] - STRAY
        homes = [
            np.bincount(groups[islands == island]).argmax() + STRAY
            for island in np.unique(islands[islands != STRAY])
        ]
        return STRAY not in homes and len(set(homes)) == len(homes) and ballot.n_groups > 1


def _divides(answer: Answer) -> bool:
    return answer.divides and np.isfinite(answer.score)
