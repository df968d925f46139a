"""Compilation, threads and vector instructions. Nothing here knows about trees."""
