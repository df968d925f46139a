"""The validation report: one HTML page, with no script and nothing to fetch."""
