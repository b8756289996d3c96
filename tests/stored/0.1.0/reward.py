def score(prompt, response):
    return len(response) / 100 + response.count("**") + ("right" in response)
