"""The interface of a model, and one module or package for each kind."""
