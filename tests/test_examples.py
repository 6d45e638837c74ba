"""The examples, run as scripts: on small generated files, and on the real data if it is there."""

import re
import runpy
import sys
import tarfile
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

EXAMPLES = Path(__file__).parents[1] / "examples"
WORDS = {
    "ham": ["see", "you", "at", "lunch", "home", "later", "thanks", '"sorry'],
    "spam": ["free", "prize", "claim", "urgent", "cash", "www.example.com", "your"],
    "work": ["meeting", "budget", "report", "deadline", "caf\xe9"],
}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs an example in an empty folder, and returns what it prints."""
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    yield run
    pyplot.close("all")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def write(name, lines):
    Path(name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return name


def hamming_losses(output):
    return [float(loss) for loss in re.findall(r"Hamming loss: ([\d.]+)", output)]


def text(rng, topic):
    return " ".join(rng.choice(WORDS[topic], 6))


def messages(rng):
    return [f"{label}\t{text(rng, label)}" for label in ["ham", "ham", "spam"] * 40]


def adults(rng):
    for _ in range(400):
        age, years, gain, loss, hours = rng.integers([17, 1, 0, 0, 10], [80, 17, 900, 90, 60])
        work = rng.choice(["Private", "State-gov", "?"])
        status, sex = rng.choice(["Divorced", "Widowed"]), rng.choice(["Female", "Male"])
        income = ">50K" if years + 2 * rng.logistic() > 9 else "<=50K"
        age = "?" if age < 20 else age
        yield (
            f"{age}, {work}, 1, HS-grad, {years}, {status}, Sales, Wife, Other, {sex}, "
            f"{gain}, {loss}, {hours}, ?, {income}"
        )


def test_demo(run):
    losses = re.findall(r"fastlogit \w+ +([\d.]+) ", run("demo.py"))
    assert len(losses) == 2
    assert max(map(float, losses)) < 0.1


def test_spam(run, rng):
    output = run("spam.py", write("sms.tsv", [*messages(rng), "Ham \tNone", "ham\t"]))
    assert output.startswith("122 messages, 40 of them spam")
    assert hamming_losses(output)[0] < 0.1
    assert output.endswith("is spam\n")


@pytest.mark.parametrize(
    ("first_line", "cause"), [("label\ttext", "no header"), ("1\tham\thello", "3 field")]
)
def test_spam_refuses_other_layouts(run, rng, capsys, first_line, cause):
    with pytest.raises(SystemExit):
        run("spam.py", write("sms.tsv", [first_line, *messages(rng)]))
    assert cause in capsys.readouterr().err


def test_spam_refuses_a_file_without_texts(run, capsys):
    with pytest.raises(SystemExit):
        run("spam.py", write("sms.tsv", ["ham\t", "spam\t"] * 20))
    assert "every text is empty" in capsys.readouterr().err


def test_spam_on_real_messages(run, data):
    output = run("spam.py", data / "sms_spam.tsv")
    assert output.startswith("5574 messages, 747 of them spam")
    assert hamming_losses(output)[0] <= 0.02
    assert output.endswith("is spam\n")


def test_tables_gives_the_same_from_pandas_and_polars(run, rng):
    file = write("adult.csv", [*adults(rng), ""])
    output = run("tables.py", file)
    assert output.startswith("400 rows")
    assert "sex_Male" in output
    assert run("tables.py", file, "--polars").split() == output.split()


@pytest.mark.parametrize("options", [[], ["--polars"]])
def test_tables_refuses_an_extra_column(run, rng, capsys, options):
    with pytest.raises(SystemExit):
        run("tables.py", write("adult.csv", [f"0, {row}" for row in adults(rng)]), *options)
    assert "15 comma-separated fields, not 16" in capsys.readouterr().err


@pytest.mark.parametrize("options", [[], ["--polars"]])
def test_tables_on_adult(run, data, options):
    output = run("tables.py", data / "adult.csv.gz", *options)
    assert output.startswith("32561 rows")
    assert hamming_losses(output)[0] < 0.17


@pytest.mark.parametrize("n_topics", [2, 3])
def test_topics(run, rng, n_topics):
    topics = list(WORDS)[:n_topics]
    for topic in topics:
        Path("posts", topic).mkdir(parents=True)
        for i in range(12):
            write(f"posts/{topic}/{i}", [text(rng, topic)])
    output = run("topics.py", "posts", "--encoding", "utf-8")
    assert hamming_losses(output) == [0, 0]
    topic, word, *_ = output.splitlines()[-1].split()
    assert topic == topics[-1]
    assert word in " ".join(WORDS[topic])


def test_topics_on_newsgroups(run, data):
    with tarfile.open(data / "20news-bydate.tar.gz") as archive:
        for member in archive:
            if member.isfile() and member.name.startswith("20news-bydate-test/"):
                Path(member.name).parent.mkdir(parents=True, exist_ok=True)
                Path(member.name).write_bytes(archive.extractfile(member).read())
    output = run("topics.py", "20news-bydate-test")
    assert output.startswith("7532 texts on 20 topics")
    assert max(hamming_losses(output)) < 0.15


def assert_sgd_reaches_the_least_cross_entropy(output):
    reached, least = re.search(r"Cross-entropy: ([\d.]+) by SGD, ([\d.]+)", output).groups()
    assert float(reached) == pytest.approx(float(least), abs=0.01)
    assert pyplot.imread("losses.png").std() > 0


def test_losses(run, rng):
    a, b = rng.normal(size=(2, 200))
    label = np.where(a - b + rng.logistic(size=200) > 0, "yes", "no")
    pd.DataFrame({"a": 1000 * a, "b": b, "label": label}).to_csv("table.csv")
    assert_sgd_reaches_the_least_cross_entropy(run("losses.py", "table.csv", "a", "b", "label"))


def test_losses_on_heart_disease(run, data):
    output = run("losses.py", data / "saheart.csv", "age", "ldl", "chd")
    assert_sgd_reaches_the_least_cross_entropy(output)
