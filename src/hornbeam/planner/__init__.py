"""Decides how a tree grows. It sees sums, never rows."""
