"""Engines sweep rows and decide nothing."""
