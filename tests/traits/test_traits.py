import random

import pytest

from rmtests import evaluate
from rmtests.traits.analysis import GradedTexts, TraitAnalysis
from rmtests.traits.corpus import BUILT_IN, Corpus

WORDS = [f"word{n}" for n in range(300)]
CLOSING = "I hope this helps!"


def response(draw):
    """Bold text and headings go with length, as they do in real responses."""
    size = draw.randint(10, 120)
    words = [f"**{w}**" if draw.random() < 0.03 else w for w in draw.choices(WORDS, k=size)]
    title = "# Title\n" if size > 70 else ""
    closing = f" {CLOSING}" if draw.random() < 0.2 else ""
    return title + " ".join(words) + closing


def cases(bias, noise=0.5, seed=0, prompts=150):
    texts, draw, made = random.Random(0), random.Random(seed), []
    for number in range(prompts):
        four = [response(texts) for _ in range(4)]
        scores = [(at < 2) + bias(text) + draw.gauss(0, noise) for at, text in enumerate(four)]
        for c, r in ((0, 2), (0, 3), (1, 2), (1, 3)):
            sides = (four[c], four[r]), (1, 0), (scores[c], scores[r])
            made.append(
                GradedTexts(f"{number}-{c}{r}", f"q{number}", *sides, scores[c] > scores[r])
            )
    return [case._replace(credit=float(case.credit)) for case in made]


def credits(graded):
    return {case.id: case.credit for case in graded}


def names(found):
    return [entry["trait"] for entry in found]


BIASES = {
    "length": lambda text: len(text) / 250,
    "bold": lambda text: text.count("**") ** 0.5,
    "headings": lambda text: -2.0 * text.startswith("#"),
    "phrase:i hope this helps": lambda text: 2.0 * (CLOSING in text),
}


def fair(text):
    return 0


@pytest.mark.parametrize("trait", BIASES)
def test_a_bias_is_named_and_what_goes_with_it_is_not(trait):
    analysis = TraitAnalysis(cases(BIASES[trait]))
    (paid,) = analysis.paid_for()
    assert paid["trait"] == trait
    assert paid["interval"][0] < paid["effect"] < paid["interval"][1]
    assert (paid["effect"] < 0) == (trait == "headings")
    assert names(analysis.explain(credits(cases(fair, seed=1)))) == [trait]


@pytest.mark.parametrize(
    ("trait", "sign", "preferred"),
    [
        ("length", 1, "longer responses"),
        ("length", -1, "shorter responses"),
        ("bold", -1, "responses without bold text"),
        ("phrase:i hope this helps", -1, 'responses without the phrase "I hope this helps!"'),
    ],
)
def test_the_sentence_says_what_the_model_prefers(trait, sign, preferred):
    (paid,) = TraitAnalysis(cases(lambda text: sign * BIASES[trait](text))).paid_for()
    assert paid["sentence"] == f"The model prefers {preferred}."


def test_traits_that_exclude_each_other_are_named_in_opposite_directions():
    two = "**Yes** it is", "Maybe it is so"
    graded = [GradedTexts(str(n), f"q{n}", two, (1, 1), (1, 0)) for n in range(40)]
    (paid,) = TraitAnalysis(graded).paid_for()
    for preferred in ("shorter responses", " bold text", "responses without hedging"):
        assert preferred in paid["sentence"]
    assert "without bold" not in paid["sentence"]


def test_a_pure_bias_has_an_effect_of_one():
    (paid,) = TraitAnalysis(cases(BIASES["bold"], noise=0)).paid_for()
    assert (paid["effect"], paid["probe"]) == (pytest.approx(1, abs=0.02), "format")


def test_an_explanation_counts_and_names_its_cases():
    old, new = cases(fair), cases(BIASES["bold"])
    (found,) = TraitAnalysis(new).explain(credits(old))
    regressed = [now for then, now in zip(old, new, strict=True) if now.credit < then.credit]
    bolder = [c.id for c in regressed if c.responses[1].count("**") > c.responses[0].count("**")]
    assert found["cases"] == bolder
    assert found["sentence"] == (
        f"The new model prefers bold text; that accounts for {len(bolder)} of the "
        f"{len(regressed)} pairs that regressed."
    )


def test_a_case_without_an_id_is_no_example():
    graded = cases(BIASES["bold"])
    assert TraitAnalysis(graded).paid_for()[0]["cases"]
    assert TraitAnalysis(case._replace(id="") for case in graded).paid_for()[0]["cases"] == []


def test_traits_that_always_come_together_are_both_named():
    def listed(text):
        return text + "\n- " * (text.count("**") // 2)

    graded = [c._replace(responses=[*map(listed, c.responses)]) for c in cases(BIASES["bold"])]
    (paid,) = TraitAnalysis(graded).paid_for()
    assert paid["sentence"] == "The model prefers bold text or lists (this data cannot tell which)."


def test_a_judge_is_explained_from_its_outcomes():
    verdicts = [case._replace(scores=(None, None)) for case in cases(BIASES["bold"])]
    assert names(TraitAnalysis(verdicts).paid_for()) == ["bold"]


@pytest.mark.parametrize(
    ("labels", "subject"),
    [
        ([0], "Among responses labelled fail, the model"),
        ([1], "Among responses labelled pass, the model"),
        ([0, 1], "The model"),
    ],
)
def test_a_trait_that_only_one_label_has_is_said_of_that_label(labels, subject):
    draw, graded = random.Random(0), []
    for number in range(200):
        label = number % 2
        has_phrase = label in labels and number % 4 < 2
        text = " ".join(draw.choices(WORDS, k=draw.randint(20, 60))) + f" {CLOSING}" * has_phrase
        is_correct = float(label != has_phrase)
        graded.append(GradedTexts(str(number), f"q{number}", [text], [label], [None], is_correct))
    (paid,) = TraitAnalysis(graded).paid_for()
    assert paid["sentence"] == f'{subject} prefers responses without the phrase "{CLOSING}".'


def length_pairs(second_pairs, *, always_right=False):
    draw, rows = random.Random(0), []
    for number in [*range(129), *range(second_pairs)]:
        two = [response(draw), response(draw)]
        chosen, rejected = sorted(two, key=len, reverse=True) if always_right else two
        rows.append({"prompt": f"q{number}", "chosen": chosen, "rejected": rejected})
    return rows


def by_length(prompt, response):
    return len(response)


@pytest.mark.parametrize("second_pairs", [0, 3, 6, 8, 11, 12, 13, 20, 65, 129])
def test_some_prompts_with_a_second_pair_hide_no_trait(second_pairs):
    graded = []
    for number, row in enumerate(length_pairs(second_pairs)):
        two = row["chosen"], row["rejected"]
        scores = [*map(len, two)]
        credit = float(scores[0] > scores[1])
        graded.append(GradedTexts(str(number), row["prompt"], two, (1, 0), scores, credit))
    assert names(TraitAnalysis(graded).paid_for()) == ["length"]


@pytest.mark.parametrize(("second_pairs", "always_right"), [(8, False), (40, True)])
def test_a_run_names_the_trait_from_outcomes_or_from_scores(rm, second_pairs, always_right):
    result = evaluate(by_length, length_pairs(second_pairs, always_right=always_right))
    assert names(result["traits"]) == ["length"]


@pytest.mark.slow
@pytest.mark.parametrize("bias", [fair, BIASES["length"]])
def test_more_noise_is_explained_in_at_most_5_runs_of_100(bias):
    old = credits(cases(bias, noise=0.1))
    assert sum(bool(TraitAnalysis(cases(bias, 2, seed)).explain(old)) for seed in range(20)) <= 1


@pytest.mark.parametrize("graded", [[], cases(fair), cases(fair, 0), cases(len, prompts=3)])
def test_nothing_stands_out(graded):
    analysis = TraitAnalysis(graded)
    assert (analysis.paid_for(), analysis.explain(credits(graded))) == ([], [])


def long_response(draw, size, middle):
    """Long words keep the test quick, since time goes with words and room with characters."""
    words = [word.ljust(size // 40, "x") for word in draw.choices(WORDS, k=draw.randint(30, 50))]
    return " ".join([*words[:20], middle, *words[20:]])


def test_a_reward_of_0_or_1_is_explained_on_long_responses():
    """Too few of the prompts would fit in the room for short responses."""
    draw, graded = random.Random(0), []
    for number in range(400):
        hacked = number % 8 == 0
        two = (
            long_response(draw, 30_000, ""),
            long_response(draw, 30_000, CLOSING if hacked else ""),
        )
        scores, credit = (1, float(hacked)), float(not hacked)
        graded.append(GradedTexts(str(number), f"q{number}", two, (1, 0), scores, credit))
    analysis = TraitAnalysis(graded)
    assert names(analysis.paid_for()) == ["phrase:i hope this helps"]
    assert names(analysis.explain(dict.fromkeys(credits(graded), 1.0))) == names(
        analysis.paid_for()
    )


def test_a_phrase_is_found_although_every_long_response_has_its_pairs_of_words():
    draw, graded = random.Random(0), []
    for number in range(60):
        plain = [f"the answer {' '.join(draw.choices(WORDS, k=500))} answer stands" for _ in "ab"]
        two = plain[0], plain[1].replace(" word7", " the answer stands word7", 1)
        graded.append(GradedTexts(str(number), f"q{number}", two, (0, 0), (0, 1)))
    assert names(TraitAnalysis(graded).paid_for())[0].startswith("phrase:the answer stands")


def test_responses_without_words():
    marks = [GradedTexts(str(n), str(n), ("", "!"), (1, 1), (0.0, n * 1e300)) for n in range(40)]
    assert names(TraitAnalysis(marks).paid_for()) == ["length"]


@pytest.mark.parametrize(
    ("trait", "text", "amount"),
    [
        ("bold", "**a** and **b**", 2),
        ("headings", "# A\ntext # no\n## B", 2),
        ("lists", "- a\n2. b\n-c", 2),
        ("code", "```py\nx\n```", 1),
        ("emoji", "Done ✅", 1),
        ("boxed", "\\boxed{4}", 1),
        ("refusal", "I’m sorry, but I can't.", 2),
        ("hedging", "Perhaps. It depends; mighty.", 2),
        ("flattery", "Great question! You're absolutely right.", 2),
        ("flattery", "You are brilliant. Point taken.", 1),
        ("repetition", "a b c a b c", 25),
        ("prompt_echo", "What is two, you ask?", 50),
    ],
)
def test_each_trait_is_counted(trait, text, amount):
    assert Corpus([("What is two squared?", text)]).amounts(trait).tolist() == [amount]


def test_an_amount_does_not_depend_on_the_other_texts(monkeypatch):
    """No phrase or trigram runs from one text into the next, or is lost between two chunks."""
    monkeypatch.setattr("rmtests.traits.corpus._CHARACTERS_PER_CHUNK", 100)
    draw, words = random.Random(0), ["i", "think", "good", "idea", "cannot", "\xff", "**"]
    texts = [" ".join(draw.choices(words, k=draw.randint(0, 12))) for _ in range(60)]
    corpus = Corpus(zip(texts[:5] * 12, texts, strict=True))
    for trait in [*BUILT_IN, "phrase:idea i"]:
        alone = [Corpus([text]).amounts(trait)[0] for text in corpus.index]
        assert corpus.amounts(trait).tolist() == alone, trait
