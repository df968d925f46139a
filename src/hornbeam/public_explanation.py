"""`Explanation`, the face that users see of SHAP values."""

from typing import TYPE_CHECKING, Any

from hornbeam.data.raw import Name
from hornbeam.explain.attribution import Attribution
from hornbeam.explain.summary import summarise_attribution

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Explanation(Attribution):
    """What `Model.explain` returns. ``base_value + values.sum(axis=1)`` is each row's margin.

    The plots need Matplotlib. With several outputs, ``output`` is the class or position to draw.
    """

    def plot_beeswarm(
        self, *, top: int = 15, output: Any = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Every row's value in the ``top`` columns, coloured by what the row holds there."""
        from hornbeam.plots.attributions import beeswarm

        return beeswarm(self, top, output, ax)

    def plot_waterfall(
        self, row: int = 0, *, top: int = 10, output: Any = None, ax: "Axes | None" = None
    ) -> "Axes":
        """The steps from the base value to one row's margin."""
        from hornbeam.plots.attributions import waterfall

        return waterfall(self, row, top, output, ax)

    def plot_dependence(
        self,
        column: Name,
        *,
        color: Name | None = None,
        output: Any = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """A column's SHAP values against its own values, coloured by the column ``color``."""
        from hornbeam.plots.attributions import dependence

        return dependence(self, column, color, output, ax)

    def __repr__(self) -> str:
        return summarise_attribution(self).as_text()

    def _repr_html_(self) -> str:
        return summarise_attribution(self).as_html()
