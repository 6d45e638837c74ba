"""Sort texts into topics, as in 20 Newsgroups: one-vs-rest beside multinomial."""

import argparse

from sklearn.datasets import load_files
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split

import fastlogit

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", help="one subfolder a topic and one file a text: 20news-bydate-train")
parser.add_argument("--encoding", default="latin-1", help="default: %(default)s")
args = parser.parse_args()

posts = load_files(args.folder, encoding=args.encoding, random_state=0)
if len(set(posts.target)) < 2:
    parser.error(f"{args.folder} needs two or more subfolders that hold text files")
print(f"{len(posts.data)} texts on {len(posts.target_names)} topics")
train, test, y_train, y_test = train_test_split(
    posts.data, posts.target, stratify=posts.target, random_state=0
)
tfidf = TfidfVectorizer(sublinear_tf=True)
X_train, X_test = tfidf.fit_transform(train), tfidf.transform(test)

for scheme in "ovr", "multinomial":
    model = fastlogit.LogisticRegression(C=10, multi_class=scheme).fit(X_train, y_train)
    hamming = fastlogit.hamming_loss(y_test, model.predict(X_test))
    entropy = fastlogit.cross_entropy(y_test, model.predict_log_proba(X_test))
    print(f"{scheme:12} test Hamming loss: {hamming:.4f}, cross-entropy: {entropy:.3f}")

# With two topics there is one row of coefficients, which speaks for the second.
words = tfidf.get_feature_names_out()
for topic, coef in zip(model.classes_[-len(model.coef_) :], model.coef_, strict=True):
    print(f"{posts.target_names[topic]:26}", *words[coef.argsort()[::-1][:5]])
