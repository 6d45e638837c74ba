"""Pickles and joblib files that an earlier release wrote, which every later one must open.

They pin the module and name of each class in them. expected_pickles.json holds what that release
predicted and kept. Never write them again: add new ones beside them.
"""

import json
import pickle
import re
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from sklearn.base import clone

import fastlogit

FIXTURES = Path(__file__).parent / "fixtures"
EXPECTED = json.loads((FIXTURES / "expected_pickles.json").read_text())
MODELS, X, MESSAGES = EXPECTED["models"], np.array(EXPECTED["X"]), EXPECTED["messages"]

# A Pipeline and its transformers warn under any scikit-learn but the one that wrote them.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.fixture(params=["pickle", "joblib"])
def read(request):
    def opened(name):
        path = FIXTURES / f"v1_{name}.{request.param}"
        return pickle.loads(path.read_bytes()) if request.param == "pickle" else joblib.load(path)

    return opened


@pytest.mark.parametrize("name", MODELS)
def test_every_parameter_and_fitted_attribute_is_there(name, read):
    model = read(name)[-1] if name == "pipeline" else read(name)
    assert type(model) is getattr(fastlogit, MODELS[name]["kind"])
    for attribute, expected in MODELS[name]["attributes"].items():
        value = getattr(model, attribute)
        assert_equal(list(value.items()) if isinstance(value, dict) else value, expected, attribute)
    assert clone(model).get_params() == model.get_params()


@pytest.mark.parametrize("name", MODELS)
def test_predictions_are_those_of_the_release_that_wrote_it(name, read):
    model, rows = read(name), MESSAGES if name == "pipeline" else X[:6]
    for copy in model, pickle.loads(pickle.dumps(model)):
        assert_allclose(copy.predict_proba(rows), MODELS[name]["proba"], rtol=1e-10)
        assert copy.predict(rows).tolist() == MODELS[name]["predict"]


def test_message_features_keep_their_word_list(read):
    assert read("pipeline")[0].transform(MESSAGES).tolist() == MODELS["pipeline"]["features"]


@pytest.mark.parametrize("name", ["sgd_fitted", "sgd_stream"])
def test_a_stream_goes_on_from_where_it_stopped(name, read):
    model, expected = read(name), MODELS[name]

    def error(model):
        return np.abs(model.predict_proba(X[:6]) - expected["resumed_proba"]).max()

    restarted = clone(model).partial_fit(X, expected["y"], model.classes_)
    margin = min(error(model), error(restarted)) / 10
    assert error(model.partial_fit(X, expected["y"])) < margin


def test_no_fixture_holds_a_path():
    for file in FIXTURES.iterdir():
        assert not re.search(rb"(?<![\w/.])/\w+/\w|site-packages", file.read_bytes()), file.name
