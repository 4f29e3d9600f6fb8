import numpy as np
import pytest
import torch
from scipy.linalg import fractional_matrix_power
from sklearn.preprocessing import normalize

from cdfsl_bench.fewshot.metric import fit_whitening
from tests.fewshot.synthetic import make_features


@pytest.mark.parametrize(("per_class", "dim"), [(6, 40), (40, 12)])
def test_the_metric_is_the_inverse_root_of_the_shrunk_covariance_within_classes(per_class, dim):
    labels = np.repeat(np.arange(4), per_class)
    features, others = (
        make_features(labels, dim=dim, seed=seed) * torch.linspace(0, 3, dim) for seed in (0, 1)
    )
    exact = features.double().numpy()
    scale = exact.std(axis=0, ddof=1) + 0.1 * exact.std(axis=0, ddof=1).mean()
    within = sum(np.cov(exact[labels == label].T / scale[:, None]) for label in range(4))
    root = fractional_matrix_power(within + 0.003 * np.trace(within) * np.eye(dim), -0.5).real
    expected = normalize((others.numpy() - exact.mean(axis=0)) / scale @ root)
    np.testing.assert_allclose(fit_whitening(features, torch.from_numpy(labels))(others), expected, atol=1e-4)


def test_images_that_never_vary_give_a_finite_metric():
    assert fit_whitening(torch.ones(6, 8), torch.arange(6) // 3)(torch.rand(2, 8)).isfinite().all()
