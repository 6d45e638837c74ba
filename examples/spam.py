"""Train a spam filter on labelled messages, save it, and classify a new message."""

import argparse
import csv

import joblib
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline, make_union

import fastlogit
from fastlogit.features import MessageFeatures

WORDLIST = ["free", "win", "winner", "prize", "claim", "cash", "urgent", "txt", "call now"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", help="UTF-8, one message a line: ham or spam, a tab, and the text")
parser.add_argument("--save", default="spam.joblib", help="default: %(default)s")
parser.add_argument("--message", default="URGENT! Claim your free prize at www.example.com")
args = parser.parse_args()

# Quotes are plain text, and so is a message that reads "None".
table = pd.read_csv(
    args.file, sep="\t", header=None, dtype=str, quoting=csv.QUOTE_NONE, na_filter=False
)
if table.shape[1] != 2:
    parser.error(f"a line needs a label, one tab and a text, but has {table.shape[1]} field(s)")
labels, texts = table[0].str.strip().str.lower(), table[1]
if set(labels) != {"ham", "spam"}:
    parser.error(f"the labels must be ham and spam, with no header; found {set(labels)!r:.200}")
if not any(texts):
    parser.error("every text is empty: it must follow the label, after a tab")
print(f"{len(texts)} messages, {sum(labels == 'spam')} of them spam")

X, X_test, y, y_test = train_test_split(
    texts, labels, test_size=0.25, stratify=labels, random_state=0
)
X_train, X_valid, y_train, y_valid = train_test_split(
    X, y, test_size=0.2, stratify=y, random_state=0
)

# Lengths run to hundreds and TF-IDF values stay below 1, yet no scaler is needed.
classifier = fastlogit.SGDClassifier(alpha=1e-5, random_state=0)
features = make_union(
    MessageFeatures(wordlist=WORDLIST),
    TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True),
)
pipeline = make_pipeline(features, classifier).fit(X_train, y_train)

# The threshold is read at prediction, so it needs no refit.
proba = pipeline.predict_proba(X_valid)[:, 1]
classifier.threshold = fastlogit.best_threshold(y_valid, proba, pos_label="spam")
print(f"Threshold: {classifier.threshold:.3f}")
print(f"Test Hamming loss: {fastlogit.hamming_loss(y_test, pipeline.predict(X_test)):.4f}")

joblib.dump(pipeline, args.save)
print(f"{args.message!r} is {joblib.load(args.save).predict([args.message])[0]}")
