"""scikit-learn's conventions: parameters, fitted attributes and warnings."""
