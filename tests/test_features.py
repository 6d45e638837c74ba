import os
import pickle
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer

from fastlogit.features import MessageFeatures

NAMES = ["length", "n_links", "n_wordlist_hits"]
TEXTS = ["Free www.a.io", None, "no"]
EXPECTED = [[13, 1, 1], [0, 0, 0], [2, 0, 0]]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def measure(text, *words):
    return MessageFeatures(words).fit_transform([text])[0].tolist()


@pytest.mark.parametrize(
    ("entry", "text", "hits"),
    [
        ("free", "FREE, (free) freedom carefree free2 free_x", 2),
        ("call now", "Call\n NOW; call. Now; recall now; call nowhere; call", 1),
        ("a a", "a a a", 2),
        ("c++", "C++ c+ abc++", 1),
        ("£", "£5 or 6£", 2),
        ("don't", "DON\u2019T don\xb4t", 2),
        ("straße", "STRASSE Straße", 2),
        ("οδός", "ΟΔΌΣ", 1),
        ("приз", "ПРИЗ сюрприз", 1),
        ("istanbul", "İSTANBUL", 1),
        ("kazand\u0131n", "KAZANDIN", 1),
        ("cafe", "café cafés", 0),
        ("café", "CAFÉ cafe cafés", 1),
        ("कम", "कम कमी कमीज़ रकम", 1),
        ("ताब", "किताब", 0),
        ("مال", "مال، جمال", 1),
        ("무료", "무료 무료로", 1),
        ("免费", "今天免费领取。免。费", 1),
        ("iphone", "免费iPhone领取", 1),
        ("プレゼント", "無料プレゼントですﾌﾟﾚｾﾞﾝﾄ", 2),
        ("か", "が", 0),
        ("ฟรี", "รับฟรีวันนี้", 1),
        ("ฟร", "รับฟรีวันนี้", 0),
        ("\U00020bb7", "\U00020bb7\U00020bb7", 2),
        ("\U00011013", "\U00011013\U00011038 \U00011013", 1),
        ("free", "\uff26\uff32\uff25\uff25 \U0001d41free fr\xadee free™ 🎉free🎉", 5),
        ("❤", "❤\ufe0f❤", 2),
    ],
)
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_entries_match_whole_words_in_any_script(entry, text, hits, form):
    assert measure(unicodedata.normalize(form, text), entry)[2] == hits
    assert measure(text, unicodedata.normalize(form, entry))[2] == hits


def test_each_distinct_entry_counts():
    assert measure("free entry now", "free", "FREE", "free entry", "free entry now", " ")[2] == 3


@seeded
@given(st.text(max_size=25))
def test_unicode_forms_are_alike(text):
    composed, decomposed = (unicodedata.normalize(form, text) for form in ("NFC", "NFD"))
    assert measure(composed, text, "a") == measure(decomposed, text, "a")
    assert measure(decomposed)[0] == len(composed)


@seeded
@given(st.text(st.characters(max_codepoint=127)), st.lists(st.text("ab_.\0 ", max_size=3)))
def test_one_accent_changes_nothing_elsewhere(text, words):
    assert measure(text, *words)[1:] == measure(f"{text} é", *words)[1:]


@pytest.mark.parametrize(
    ("text", "links"),
    [
        ("HTTPS://www.a.com/b.org/c?u=http://d.com", 1),
        ("(http://a.io),ftp://10.0.0.1 www.b.de", 3),
        ("bit.ly/x a.com. b.co.uk", 3),
        ("请访问http://a.com或http://b.com", 2),
        ("http://例え.com", 1),
        ("me@mail.a.com, awww.so, ok.come at 3.30/4, www. http:// ...", 0),
    ],
)
def test_each_link_counts_once(text, links):
    assert measure(text)[1] == links


@pytest.mark.parametrize("unit", ["a", "a.", "@a", "\u0301\u0316", "\u0f73", "\uff9e\u0316"])
def test_long_repetitive_text_is_measured(unit):
    length, links, hits = measure(f"{unit * 100_000} free", "free")
    assert length == len(unicodedata.normalize("NFC", unit)) * 100_000 + 5
    assert (links, hits) == (0, 1)


@pytest.mark.parametrize(
    "container",
    [
        list,
        iter,
        np.array,
        pd.Series,
        pd.DataFrame,
        pl.Series,
        pl.DataFrame,
        lambda texts: [[text] for text in texts],
        lambda texts: [text or np.float32("nan") for text in texts],
        lambda texts: pd.Series(texts, dtype="string"),
        lambda texts: pd.Series(texts, dtype="category"),
    ],
)
def test_containers_are_alike_and_missing_is_empty(container):
    assert MessageFeatures(["free"]).fit_transform(container(TEXTS)).tolist() == EXPECTED


def test_missing_values_stay_in_the_callers_array():
    texts = np.array(TEXTS)
    MessageFeatures().fit_transform(texts)
    assert texts.tolist() == TEXTS


def test_no_messages_give_no_rows():
    assert MessageFeatures().fit_transform([]).shape == (0, 3)


@pytest.mark.parametrize(("library", "output"), [(pd, "pandas"), (pl, "polars")])
def test_columns_keep_their_names_in_a_column_transformer(library, output):
    frame = library.DataFrame({"text": TEXTS, "other": [1, 2, 3]})
    columns = make_column_transformer((MessageFeatures(["free"]), ["text"]))
    result = columns.set_output(transform=output).fit_transform(frame)
    assert list(result.columns) == [f"messagefeatures__{name}" for name in NAMES]
    assert result.to_numpy().tolist() == EXPECTED


@pytest.mark.skipif(sklearn.__version__.startswith("1.6"), reason="it drops the index of a Series")
def test_a_column_named_alone_keeps_its_index():
    frame = pd.DataFrame({"text": TEXTS}, index=[7, 8, 9])
    columns = make_column_transformer((MessageFeatures(["free"]), "text"))
    assert columns.set_output(transform="pandas").fit_transform(frame).index.tolist() == [7, 8, 9]


def test_clones_and_pickles_agree():
    fitted = MessageFeatures({"free"}).fit(TEXTS)
    assert pickle.loads(pickle.dumps(fitted)).transform(TEXTS).tolist() == EXPECTED
    assert clone(fitted).fit_transform(TEXTS).tolist() == EXPECTED
    with pytest.raises(NotFittedError):
        clone(fitted).transform(TEXTS)


@pytest.mark.parametrize(
    ("wordlist", "X", "error", "message"),
    [
        ((), "one message", TypeError, r"pass \[message\]"),
        ((), [["a", "b"]], ValueError, r"one column.*\(1, 2\)"),
        ((), ["a", b"b"], TypeError, "row 1.*bytes"),
        ((), [3], TypeError, "row 0.*int"),
        ("free", ["a"], TypeError, "collection of strings, got str"),
        (iter(["free"]), ["a"], TypeError, "collection of strings"),
        (["free", 1], ["a"], TypeError, "hold strings, got 1"),
    ],
)
def test_errors_name_the_cause(wordlist, X, error, message):
    with pytest.raises(error, match=message):
        MessageFeatures(wordlist).fit_transform(X)


@pytest.mark.skipif("FASTLOGIT_DATA" not in os.environ, reason="FASTLOGIT_DATA is not set")
def test_hits_equal_count_vectorizers_on_real_messages():
    lines = Path(os.environ["FASTLOGIT_DATA"], "sms_spam.tsv").read_text("utf-8").split("\n")
    texts = [line.partition("\t")[2] for line in lines if line.isascii()]
    vectorizer = CountVectorizer(max_features=2000)
    expected = vectorizer.fit_transform(texts).sum(axis=1)
    hits = MessageFeatures(vectorizer.get_feature_names_out()).fit_transform(texts)[:, 2]
    assert np.array_equal(hits, np.ravel(expected))
