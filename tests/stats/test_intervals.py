import numpy as np
import pytest
from scipy import stats

from cdfsl_bench.records.result import Scores
from cdfsl_bench.stats.intervals import Estimate, average, difference, estimate, mean_of_seeds


def make_scores(pool_sd=1.0, seed=0):
    random = np.random.default_rng(seed)
    halves = random.normal(70, pool_sd, (24, 1)) + random.normal(0, 8, (24, 400))
    return Scores(random.normal(70, 8, 2000).astype(np.float32), halves.astype(np.float32))


def test_ci_episodes_is_what_papers_print():
    episodes = make_scores().episodes
    found = estimate(Scores(episodes))
    assert (found.mean, found.ci_episodes) == pytest.approx((episodes.mean(), 1.96 * stats.sem(episodes)))
    assert found.ci_data is None


def test_ci_data_recovers_a_known_spread_between_pools():
    widths = np.array([estimate(make_scores(0.5, seed)).ci_data for seed in range(300)])
    variance = np.mean((widths / stats.t.ppf(0.975, 23)) ** 2)
    assert variance == pytest.approx(0.5**2 + 8**2 / 2000, rel=0.07)


def test_ci_data_is_never_narrower_than_ci_episodes():
    found = [estimate(make_scores(0, seed)) for seed in range(20)]
    assert all(each.ci_data > each.ci_episodes for each in found)


def test_pairing_removes_what_two_methods_share():
    base = make_scores()
    better = Scores(base.episodes + 0.25, base.halves + 0.25)
    gain = estimate(difference(better, base))
    assert (gain.mean, gain.ci_data) == pytest.approx((0.25, 0), abs=1e-4)
    assert (gain.sign, estimate(difference(base, better)).sign) == (1, -1)


def test_a_fine_tuned_prefix_is_paired_with_the_same_episodes_and_declares_no_win():
    base = make_scores()
    gain = estimate(difference(Scores(base.episodes[:50] + 9), base))
    assert (gain.mean, gain.ci_episodes) == pytest.approx((9, 0), abs=1e-4)
    assert (gain.ci_data, gain.sign) == (None, 0)


@pytest.mark.parametrize("seeds", range(1, 8))
def test_equal_scores_never_differ(seeds):
    same = Scores(np.full(100, 93.333336, np.float32), np.full((24, 400), 93.333336, np.float32))
    assert estimate(difference(mean_of_seeds([same] * seeds), same)).sign == 0


def test_seeds_are_averaged_episode_by_episode():
    runs = [make_scores(seed=seed) for seed in range(3)]
    mean = mean_of_seeds(runs)
    np.testing.assert_allclose(mean.episodes, np.mean([run.episodes for run in runs], axis=0), rtol=1e-6)
    np.testing.assert_allclose(mean.halves, np.mean([run.halves for run in runs], axis=0), rtol=1e-6)


def test_an_average_adds_independent_errors_in_quadrature():
    assert average([Estimate(60, 3, 6), Estimate(80, 4, 8)]) == Estimate(70, 2.5, 5)
    assert average([Estimate(60, 3, 6), Estimate(80, 4, None)]) == Estimate(70, 2.5, None)


def test_few_draws_that_happen_to_agree_get_the_spread_of_the_halves_draws():
    halves = np.tile(np.repeat([66.0, 74.0], 10), (24, 1))
    found = estimate(Scores(np.full(3, 70.0), halves))
    assert found.ci_episodes == 0
    assert found.ci_data == pytest.approx(stats.t.ppf(0.975, 23) * halves[0].std(ddof=1) / np.sqrt(3))
