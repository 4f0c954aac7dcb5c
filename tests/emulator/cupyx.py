"""The stand-in for cupyx."""

import numpy as np

empty_pinned = np.empty
