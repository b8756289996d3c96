"""Checks that a model is set up correctly, before a benchmark is paid for."""
