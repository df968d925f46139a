"""Matplotlib pictures of a model. Each draws on ``ax``, or on a new figure, and returns the axes.

The pictures of SHAP values are methods of the explanation.
"""

from hornbeam.plots.curves import learning_curve, partial_dependence
from hornbeam.plots.rankings import importance
from hornbeam.plots.trees import tree

__all__ = ["importance", "learning_curve", "partial_dependence", "tree"]
