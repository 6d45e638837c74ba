"""scikit-learn's conventions: labels, weights, parameters and saving."""
