"""The disk cache of machine code.

`entries` hashes everything that a compilation depends on, from the source files (`sources`) and
from the objects in memory (`values`). `store` maps that key to a checksummed file.
"""
