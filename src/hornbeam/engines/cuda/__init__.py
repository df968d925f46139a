"""Trees grown on an NVIDIA GPU."""
