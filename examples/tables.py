"""Explain incomes in the Adult census table, which has categories and missing values."""

import argparse

from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import fastlogit

COLUMNS = [
    "age", "workclass", "fnlwgt", "education", "education_years", "marital_status", "occupation",
    "relationship", "race", "sex", "capital_gain", "capital_loss", "hours", "country", "income",
]  # fmt: skip
# Standard errors need columns that do not repeat each other, as education and its years do.
NUMBERS = ["age", "education_years", "capital_gain", "capital_loss", "hours"]
CATEGORIES = ["workclass", "marital_status", "sex"]


def from_pandas(path):
    import pandas as pd

    table = pd.read_csv(path, header=None, dtype=str, na_filter=False)
    table = named(table).apply(lambda column: column.str.strip())
    table = table.mask(table.isin(["", "?"])).dropna(how="all")
    table = table.fillna(dict.fromkeys(CATEGORIES, "unknown"))
    return table.astype(dict.fromkeys(NUMBERS, float))


def from_polars(path):
    import polars as pl

    table = pl.read_csv(path, has_header=False, infer_schema=False)
    table = named(table).select(pl.all().str.strip_chars().replace(["", "?"], None))
    table = table.filter(pl.any_horizontal(pl.all().is_not_null()))
    return table.with_columns(pl.col(NUMBERS).cast(float), pl.col(CATEGORIES).fill_null("unknown"))


def named(table):
    if table.shape[1] != len(COLUMNS):
        parser.error(f"a line needs {len(COLUMNS)} comma-separated fields, not {table.shape[1]}")
    table.columns = COLUMNS
    return table


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", help="as adult.data: commas, no header, and ? for a missing value")
parser.add_argument("--polars", action="store_true", help="read with Polars rather than pandas")
args = parser.parse_args()

table = (from_polars if args.polars else from_pandas)(args.file)
if len(incomes := set(table["income"])) != 2:
    parser.error(f"the last column must hold two labels; found {incomes!r:.200}")
print(f"{len(table)} rows")
X_train, X_test, y_train, y_test = train_test_split(
    table[NUMBERS + CATEGORIES], table["income"], random_state=0
)

# Rare categories are pooled, and the first is the reference.
encoder = OneHotEncoder(
    drop="first", max_categories=6, handle_unknown="infrequent_if_exist", sparse_output=False
)
features = ColumnTransformer(
    [("numbers", SimpleImputer(strategy="median"), NUMBERS), ("categories", encoder, CATEGORIES)],
    verbose_feature_names_out=False,
)
features.set_output(transform="polars" if args.polars else "pandas")
model = fastlogit.LogisticRegression(penalty=None)
pipeline = make_pipeline(features, model).fit(X_train, y_train)

print(f"Test Hamming loss: {fastlogit.hamming_loss(y_test, pipeline.predict(X_test)):.4f}")
print(model.summary(features.transform(X_train), y_train))
