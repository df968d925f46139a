"""The boosting loop and what steers it."""
