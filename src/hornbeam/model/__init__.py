"""The fitted forest, and predictors over it."""
