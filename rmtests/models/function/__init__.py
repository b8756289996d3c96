"""`py:`: a Python function as a model."""
