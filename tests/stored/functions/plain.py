import re
from pathlib import Path

WEIGHTS = {"good": 2.0, "bad": 0.5}


def first_word(text):
    return re.split(" ", text)[0]


def score(prompt, response):
    with Path("calls.log").open("a") as log:
        log.write(response)
    return WEIGHTS[first_word(response)]
