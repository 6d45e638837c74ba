"""Numeric features of text messages."""

from __future__ import annotations

import re
import sys
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from itertools import chain, compress, count
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

__all__ = ["MessageFeatures"]

_FEATURE_NAMES = ("length", "n_links", "n_wordlist_hits")

# Scripts that put no spaces between words. Each of their characters is a token.
_UNSPACED = (
    "\u0e00-\u0fff"  # Thai, Lao, Tibetan
    "\u1000-\u109f\ua9e0-\ua9ff\uaa60-\uaa7f"  # Myanmar
    "\u1780-\u17ff"  # Khmer
    "\u1950-\u19df\u1a20-\u1aaf\uaa80-\uaadf"  # Tai scripts
    "\u1b00-\u1b7f\ua980-\ua9df"  # Balinese, Javanese
    "\u3005-\u312f\u31a0-\u31ff\U0001aff0-\U0001b16f"  # kana, Bopomofo
    "\u3400-\ua4cf\uf900-\ufaff\U00020000-\U0003ffff"  # Han, Yi
)
# Soft hyphens, joiners, direction marks and variation selectors do not change a word.
_INVISIBLE = re.compile(
    "[\xad\u034f\u061c\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]"
)
# Turkish pairs its dotted and dotless i differently; phones type curly apostrophes.
_SPELLINGS = (("i\u0307", "i"), ("\u0131", "i"), ("\u2019", "'"), ("\u2010", "-"))
_ASCII_SINGLE = re.compile(r"([^0-9a-z_ \t-\r])")

# A match starts at the punctuation and looks behind, so the scan skips plain words and never
# backtracks over them. The group is empty for an e-mail address.
_LINK = re.compile(
    r"""[.:@] (?:
        (?<=\w@) [\w.-]+
      | ( (?: (?<=[a-z]:) // [\w\[]
            | (?<=www\.) (?<![a-z0-9]www\.) \w
            | (?<=[a-z0-9]\.) (?: (?:com|net|org|edu|gov|info|biz|co\.[a-z]{2}) (?![a-z0-9@])
                                | [a-z]{2,6} (?=/\w) )
          ) [\w.-]* (?::\d+)? (?: [/?#] [!#-&*+\--;=?-Z_a-z~]* )? )
    )""",
    re.VERBOSE,
)


class MessageFeatures(TransformerMixin, BaseEstimator):
    """Turn each message into its length, its number of links and its hits on a word list.

    Parameters
    ----------
    wordlist : collection of str, default=()
        Words, phrases or symbols to count. Blank and repeated entries are ignored.

    Notes
    -----
    The three float64 columns are:

    ``length``
        Characters, counted in composed form (NFC). A missing message is empty.
    ``n_links``
        Addresses such as ``https://a.io``, ``www.a.io``, ``bit.ly/a`` and ``a.com``. A bare
        domain needs a path or a common ending. E-mail addresses are not links.
    ``n_wordlist_hits``
        Occurrences of all entries, overlapping ones included. Entries match whole words,
        whatever their letter case, Unicode form or spacing; accents matter. A word is a run of
        letters, digits, underscores and combining marks. In scripts written without spaces
        (Chinese, Japanese, Thai and others) an entry may start and end at any character.

    Time is linear in the length of the text and does not grow with the number of entries.

    Examples
    --------
    >>> from fastlogit.features import MessageFeatures
    >>> features = MessageFeatures(wordlist=["free", "call now"])
    >>> features.fit_transform(["FREE! Call now: www.example.com", "Freedom", None])
    array([[31.,  1.,  2.],
           [ 7.,  0.,  0.],
           [ 0.,  0.,  0.]])
    """

    def __init__(self, wordlist: Collection[str] = ()) -> None:
        self.wordlist = wordlist

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the word list. Nothing is learnt from the messages.

        Parameters
        ----------
        X : iterable of str, or a table of one column
            Not read, so that an iterator is left whole for `transform`.
        y : ignored

        Returns
        -------
        self
        """
        self._index = _WordIndex(self.wordlist)
        return self

    def transform(self, X: Any) -> NDArray[np.float64]:
        """Measure each message.

        Parameters
        ----------
        X : iterable of str, or a table of one column
            The messages. None, NaN and ``pandas.NA`` count as empty.

        Returns
        -------
        ndarray of shape (n_messages, 3)
        """
        check_is_fitted(self)
        values: list[int] = []
        for message in _messages(X):
            length, text = _length_and_folded(message)
            links = _LINK.findall(text)
            values += length, len(links) - links.count(""), self._index.count_hits(text)
        return np.array(values, dtype=np.float64).reshape(-1, len(_FEATURE_NAMES))

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Return the names of the three columns, whatever the input was called."""
        return np.array(_FEATURE_NAMES, dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_index")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.allow_nan = True
        tags.input_tags.two_d_array = False
        return tags


class _WordIndex:
    """The entries of a word list, each as its tokens joined by spaces."""

    def __init__(self, wordlist: Collection[str]) -> None:
        if isinstance(wordlist, str | bytes) or not hasattr(wordlist, "__len__"):
            raise TypeError(
                f"wordlist must be a collection of strings, got {type(wordlist).__name__}. "
                "Pass a list such as ['free', 'call now']."
            )
        self.entries: set[str] = set()
        self.prefixes: set[str] = set()  # Token sequences that some phrase goes on from.
        for entry in wordlist:
            if not isinstance(entry, str):
                raise TypeError(
                    f"wordlist must hold strings, got {entry!r:.60}. Remove it or apply str()."
                )
            if tokens := _tokens(_length_and_folded(entry)[1]):
                phrase = tokens[0]
                for token in tokens[1:]:
                    self.prefixes.add(phrase)
                    phrase = f"{phrase} {token}"
                self.entries.add(phrase)

    def count_hits(self, folded: str) -> int:
        entries, prefixes = self.entries, self.prefixes
        if not entries:
            return 0
        tokens = _tokens(folded)
        hits = len(list(filter(entries.__contains__, tokens)))
        if prefixes and not prefixes.isdisjoint(tokens):
            for position in compress(count(1), map(prefixes.__contains__, tokens)):
                phrase = tokens[position - 1]
                while position < len(tokens) and phrase in prefixes:
                    phrase = f"{phrase} {tokens[position]}"
                    hits += phrase in entries
                    position += 1
        return hits


def _length_and_folded(text: str) -> tuple[int, str]:
    """Return the composed length, and a spelling shared by all letter cases and Unicode forms."""
    if text.isascii():
        return len(text), text.lower()
    # Normalising sorts each run of marks in quadratic time, so break up absurd runs with a
    # joiner, as Unicode's stream-safe format does.
    text, n_joiners = _patterns()[0].subn(lambda run: run[0] + "\u034f", text)
    # Decomposed, a trade mark sign or an acute typed as an apostrophe would join a word.
    folded = text.replace("\u2122", " tm ").replace("\xb4", "'")
    folded = _INVISIBLE.sub("", unicodedata.normalize("NFKD", folded).casefold())
    for variant, plain in _SPELLINGS:
        folded = folded.replace(variant, plain)
    return len(unicodedata.normalize("NFC", text)) - n_joiners, folded


def _tokens(folded: str) -> list[str]:
    """Split into words and single other characters, each with its combining marks."""
    if folded.isascii() and folded.isalnum():
        return [folded]
    # Putting spaces round the few single characters is quicker than matching every word.
    single = _ASCII_SINGLE if folded.isascii() else _patterns()[1]
    return " ".join(single.split(folded)).split()


@cache
def _patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Compile a long run of marks, and a character that is a token by itself."""

    def marks(codes: Iterable[int]) -> str:  # `re` has no class for them.
        return "".join(c for c in map(chr, codes) if unicodedata.category(c)[0] == "M")

    near = marks(range(0x10000)) + "\uff9e\uff9f"  # These two letters decompose to marks.
    far = marks(chain(range(0x10000, 0x20000), range(0xE0000, 0xE1000)))
    symbols = re.sub(rf"[\w\s{near}]", "", "".join(map(chr, range(0x10000))))
    # `re` scans fastest for a listed class, but looks up members above U+FFFF one by one. So
    # each pattern takes all of those, then looks behind to check.
    astral = "\U00010000-\U0010ffff"
    mark = f"[{near}{astral}](?<=[{near}{far}])"
    single = (
        f"[{re.escape(symbols)}{_UNSPACED}{astral}]"
        rf"(?<![^\W{_UNSPACED}])(?<!{mark})(?:{mark})*+"
    )
    return re.compile(f"{mark}(?:{mark}){{29}}"), re.compile(f"({single})")


def _messages(X: Any) -> list[str]:
    """Return one string a row, with missing values as empty strings."""
    if isinstance(X, str | bytes | Mapping) or not isinstance(X, Iterable):
        raise TypeError(
            f"X must be a list, Series or one-column table of messages, got a single "
            f"{type(X).__name__}. For one message, pass [message]."
        )
    column = np.asarray(X if hasattr(X, "__array__") else list(X), dtype=object)
    if column.ndim == 0 or column.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"X must be one column of messages, got shape {column.shape}. Select the text column, "
            "or give each text column its own MessageFeatures in a ColumnTransformer."
        )
    messages = column.ravel().tolist()
    pandas_na = getattr(sys.modules.get("pandas"), "NA", None)
    for row, value in enumerate(messages):
        if isinstance(value, str):
            continue
        is_nan = isinstance(value, float | np.floating) and value != value
        if not (value is None or value is pandas_na or is_nan):
            raise TypeError(
                f"Messages must be strings or missing, but row {row} holds the "
                f"{type(value).__name__} {value!r:.60}. Decode bytes; apply str() to other values."
            )
        messages[row] = ""
    return messages
