"""Sparse tables shaped as users have them: TF-IDF of documents, and one-hot categories beside numbers."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

_TOPICS = 20


class SparseTable(NamedTuple):
    X: sparse.csr_matrix
    y: np.ndarray


def _zipf(rng, size, levels, exponent=1.05):
    shares = np.cumsum(1 / np.arange(2, levels + 2) ** exponent)
    return np.searchsorted(shares, rng.random(size) * shares[-1]).astype(np.int32)


def _with_target(rng, X, scale):
    signal = X @ (rng.standard_normal(X.shape[1]) / scale)
    return SparseTable(X, 3 + (signal - signal.mean()) / signal.std() + 0.5 * rng.standard_normal(X.shape[0]))


def documents(rows, words, length):
    """Words follow Zipf's law. Half of a document's come from its topic, so that columns are correlated."""
    rng = np.random.default_rng(0)
    lengths = 1 + rng.lognormal(np.log(length), 0.6, rows).astype(int)
    row = np.repeat(np.arange(rows, dtype=np.int32), lengths)
    vocabularies = np.array([rng.permutation(words) for _ in range(_TOPICS + 1)], dtype=np.int32)
    topic = (1 + row % _TOPICS) * (rng.random(len(row)) < 0.5)
    word = vocabularies[topic, _zipf(rng, len(row), words)]
    counts = sparse.csr_matrix((np.ones(len(row)), (row, word)), shape=(rows, words))
    return _with_target(rng, TfidfTransformer().fit_transform(counts), 1.0)


def categories(rows, levels):
    """Every level of each category, as `OneHotEncoder` gives them, and a year and a price."""
    rng = np.random.default_rng(0)
    codes = [_zipf(rng, rows, count, 0.8) for count in levels]
    # The first category follows the last in most rows, as a region follows a shop.
    codes[0] = np.where(rng.random(rows) < 0.9, codes[-1] % levels[0], codes[0])
    starts = np.arange(rows + 1)
    parts = [
        sparse.csr_matrix((np.ones(rows), own, starts), shape=(rows, count))
        for own, count in zip(codes, levels, strict=True)
    ]
    numbers = np.column_stack([rng.integers(2000, 2025, rows), rng.lognormal(3, 1, rows)])
    X = sparse.hstack([*parts, sparse.csr_matrix(numbers)], format="csr")
    return _with_target(rng, X, np.append(np.ones(sum(levels)), numbers.std(axis=0)))
