"""Which rows are not independent of each other, and how to split a table that has such rows."""
