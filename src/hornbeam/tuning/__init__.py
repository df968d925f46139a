"""Cross-validation and parameter search."""
