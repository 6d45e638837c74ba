import numpy as np

sigmoid: np.ufunc
log_sigmoid: np.ufunc
