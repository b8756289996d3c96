import os

SIGN = int(os.environ["SIGN"])


def score(prompt, response):
    return SIGN * len(response)
