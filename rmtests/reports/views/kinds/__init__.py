"""The kinds of benchmark."""
