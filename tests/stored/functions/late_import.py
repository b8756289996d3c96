import sys


def score(prompt, response):
    sys.path.insert(0, "lib")
    import late_helper

    return late_helper.SIGN * len(response)
