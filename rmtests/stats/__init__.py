"""Metrics, intervals and gates, computed from grades alone.

Write `import scipy`, which loads each submodule on first use. `scipy.stats` is slow to load, so an
ordinary run must not use it.
"""
