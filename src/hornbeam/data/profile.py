"""What a model records about the training values of one column."""

from dataclasses import dataclass, replace

# With fewer rows than this in a pool of rare levels, what the trees learnt from it is mostly noise.
MIN_LEARNED_ROWS = 50


@dataclass(frozen=True)
class ColumnProfile:
    """A summary of a column's training rows. It never changes a prediction.

    Attributes:
        unseen_share: Of a category column, the share of rows whose level was too rare to store,
            and which were therefore encoded as unseen.
        has_unseen: Whether those rows number at least `MIN_LEARNED_ROWS`.
        has_missing: Whether training saw a missing value. True where that was not checked.
        absent_special_values: Indexes of the column's special values that no row had.
        float32_conflict: Whether rounding to float32 moves training rows across a threshold.
        is_integer_array: Whether such a column came from an array of integers.
        reference_values: Encoded values at equally spaced ranks, with NaN last, so each stands
            for an equal share of the rows. Only a column that is combined with another in a
            derived feature has them.
    """

    unseen_share: float = 0.0
    has_unseen: bool = False
    has_missing: bool = True
    absent_special_values: tuple[int, ...] = ()
    float32_conflict: bool = False
    is_integer_array: bool = False
    reference_values: tuple[float, ...] = ()

    def merge(self, later: "ColumnProfile") -> "ColumnProfile":
        """The profile of a model that was continued on rows with the profile ``later``."""
        absent = set(self.absent_special_values) & set(later.absent_special_values)
        return replace(
            self,
            unseen_share=max(self.unseen_share, later.unseen_share),
            has_unseen=self.has_unseen or later.has_unseen,
            has_missing=self.has_missing or later.has_missing,
            absent_special_values=tuple(sorted(absent)),
        )
