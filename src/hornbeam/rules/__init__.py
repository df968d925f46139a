"""Scalar formulas that every engine shares."""
