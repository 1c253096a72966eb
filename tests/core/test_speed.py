import numpy as np

from cinn_diff.core.results import Ratio, Speed
from cinn_diff.core.speed import PROCESS_BIAS, failed_gates, is_undecided, relative_speed


def trips(slowdown, least, trials=1000):
    """Rounds with 3% jitter, and one in twenty stalled."""
    random = np.random.default_rng(0)
    count = 0
    for _ in range(trials):
        times = random.lognormal(0, 0.03, (2, 20)) * np.where(random.random((2, 20)) < 0.05, 3, 1)
        speed = Speed(relative=relative_speed(times[0], times[1] * slowdown))
        count += bool(failed_gates(speed, least, None, False))
    return count / trials


def test_equal_speeds_rarely_trip_the_gate_and_a_slowdown_does():
    assert trips(1.0, least=1.0) <= 0.01
    assert trips(1.2, least=1.0) >= 0.95


def test_a_gate_fails_only_when_the_whole_interval_is_past_it_and_is_named():
    speed = Speed(relative=Ratio(0.8, 0.7, 0.91), candidate_first_s=9.0, compilations=2, recompilations=1)
    assert failed_gates(speed, 0.9, 10, False) == []
    names = [sentence.partition(":")[0] for sentence in failed_gates(speed, 0.95, 5, True)]
    assert names == ["min_relative_speed", "max_first_call", "no_recompiles"]


def test_the_speed_gate_also_holds_against_the_base_branch():
    (sentence,) = failed_gates(
        Speed(relative=Ratio(2, 1.9, 2.1), relative_to_base=Ratio(0.5, 0.4, 0.6)), 0.9, None, False
    )
    assert "base branch" in sentence


def test_the_interval_is_the_sign_tests_and_more_rounds_are_wanted_only_in_doubt():
    # Of 20 fair coins, at most 3 are heads 0.13% of the time, and at most 4 are 0.59% of the time.
    ratio = relative_speed(range(1, 21), [1] * 20)
    assert (ratio.value, ratio.low, ratio.high) == (10.5, 4 / PROCESS_BIAS, 17 * PROCESS_BIAS)
    assert [is_undecided(ratio, least) for least in (4, 10, 12, 18)] == [False, True, True, False]
    assert [is_undecided(Ratio(value, 0.95, 1.05), 1.0) for value in (0.99, 1.01)] == [True, False]
