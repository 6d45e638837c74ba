"""The steps around a fit: features from text, and the choice of a threshold."""

import pytest
from bench import Bench
from inputs import FLOATS, messages, symbols, uniform
from sklearn.feature_extraction.text import CountVectorizer

import fastlogit


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("size", [10**4, 10**6])
def test_best_threshold(bench: Bench, size: int, dtype: str) -> None:
    y, proba = symbols(size, "int64"), uniform(size, dtype)
    bench.race(lambda: fastlogit.best_threshold(y, proba), {"argsort": proba.argsort})
    bench.judge(f"best_threshold {size:,} {dtype}", 0.5, against="argsort")


@pytest.mark.parametrize("count", [10, 1000, 20_000])
def test_message_features(bench: Bench, count: int) -> None:
    from fastlogit.features import MessageFeatures

    texts, words = messages(count)
    ours, theirs = MessageFeatures(wordlist=words), CountVectorizer(vocabulary=words)
    peers = {"CountVectorizer": lambda: theirs.fit_transform(texts)}
    bench.race(lambda: ours.fit_transform(texts), peers)
    bench.judge(f"MessageFeatures {count:,} messages", 1)
