from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rmtests.stats import exact_tests


@given(st.lists(st.integers(-4, 4).map(lambda steps: steps / 4), max_size=8))
def test_the_p_value_is_that_of_trying_every_sign(differences):
    sums = [sum(signed) for signed in product(*((d, -d) for d in differences))]
    expected = sum(abs(one) >= abs(sum(differences)) for one in sums) / len(sums)
    assert exact_tests.sign_flip_p(differences) == pytest.approx(expected)


@pytest.mark.parametrize("prompts", [8, 40, 100])
def test_the_level_and_the_stated_power_hold_exactly(prompts):
    def found(wins):
        p_value = exact_tests.sign_flip_p([0.5] * wins + [-0.5] * (prompts - wins))
        return exact_tests.corrected(p_value, 3) <= exact_tests.LEVEL

    flagged = [wins for wins in range(prompts + 1) if found(wins)]
    assert 3 * stats.binom.pmf(flagged, prompts, 0.5).sum() <= 0.04
    reach = exact_tests.detectable_win_rate(prompts, 3)
    assert stats.binom.pmf(flagged, prompts, reach).sum() == pytest.approx(0.9, abs=1e-3)


def test_a_hundred_prompts_see_a_win_rate_of_seven_tenths_and_seven_see_nothing():
    assert exact_tests.detectable_win_rate(100, 3) < 0.7
    assert exact_tests.detectable_win_rate(7, 3) is None
