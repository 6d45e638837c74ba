"""From a folder of Parquet files to a model, on Dask and as a stream.

    python examples/parquet.py FOLDER [--label COLUMN]

Every other column must be numeric. Neither way needs the whole folder in memory.
"""

import argparse
from pathlib import Path

import dask.dataframe as dd
import pyarrow.parquet as pq

from fastlogit import LogisticRegression, SGDClassifier

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("folder", type=Path)
parser.add_argument("--label", default="label")
arguments = parser.parse_args()
files, label = sorted(arguments.folder.glob("*.parquet")), arguments.label
if not files:
    parser.error(f"{arguments.folder} holds no *.parquet files. Give a folder that does.")

# The exact optimum. To use a cluster, create a distributed.Client first.
frame = dd.read_parquet(files)
X, y = frame.drop(columns=label), frame[label]
exact = LogisticRegression().fit(X, y)
print(f"Dask:   accuracy {exact.score(X, y):.4f}")

# One read of the files, a batch at a time. The rows should not be sorted by label.
streamed, classes = SGDClassifier(random_state=0), y.unique().compute()
for file in files:
    with pq.ParquetFile(file) as reader:
        for batch in reader.iter_batches(65_536, columns=list(frame.columns)):
            rows = batch.to_pandas()
            streamed.partial_fit(rows[X.columns], rows[label], classes=classes)
print(f"Stream: accuracy {streamed.score(X, y):.4f}")
