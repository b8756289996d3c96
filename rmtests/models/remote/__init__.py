"""The parts that judges and served models share: providers, keys, HTTP, errors and prices."""
