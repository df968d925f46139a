"""Credit scoring: special values, points, reasons, and the evidence that a validator asks for."""

from hornbeam.credit.correction import correct_probabilities
from hornbeam.credit.discrimination import gini, ks
from hornbeam.credit.monotonicity import Monotonicity, check_monotonicity
from hornbeam.credit.public_scorecard import Scorecard
from hornbeam.credit.reasons import Reason, Reasons
from hornbeam.credit.special_values import read_special_values
from hornbeam.credit.stability import Stability, psi
from hornbeam.credit.suggestions import suggest_special_values
from hornbeam.credit.tables import calibration_table, grade_table

__all__ = [
    "Monotonicity",
    "Reason",
    "Reasons",
    "Scorecard",
    "Stability",
    "calibration_table",
    "check_monotonicity",
    "correct_probabilities",
    "gini",
    "grade_table",
    "ks",
    "psi",
    "read_special_values",
    "suggest_special_values",
]
