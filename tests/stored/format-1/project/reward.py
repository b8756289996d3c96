def score(prompt, response):
    return float(response.startswith("good"))
