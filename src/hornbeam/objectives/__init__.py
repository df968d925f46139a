"""Losses, links and metrics."""
