import numpy as np

from cinn_diff.core.results import ModelResult, Ratio, Results, Speed
from cinn_diff.core.speed import PROCESS_BIAS, SpeedGates, is_undecided, relative_speed
from cinn_diff.report.changes import changes


def failed_gates(speed, *gates):
    return SpeedGates(*gates).applied_to(speed, False).failed_gates


def trips(slowdown, least, trials=1000):
    """Return how often the gate fails. Step times vary by 3%, and one round in twenty stalls."""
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


def timed(relative, on_base, to_base, first=1.0):
    ratios = (Ratio(ratio, ratio - 0.01, ratio + 0.01) for ratio in (relative, on_base, to_base))
    keys = dict(zip(("relative", "base_relative", "relative_to_base"), ratios, strict=True))
    return Speed(**keys, candidate_first_s=first, base_first_s=1.0)


def test_the_base_has_thresholds_of_its_own_for_speed_and_for_compile_time():
    gates = SpeedGates(min_speed_against_base=0.95, max_first_call_against_base=1.5)
    assert gates.applied_to(timed(0.58, 0.57, 1.01), True).failed_gates == []
    failed = gates.applied_to(timed(2.0, 3.0, 0.7, first=1.6), True).failed_gates
    assert [sentence.partition(":")[0] for sentence in failed] == [
        "min_speed_against_base",
        "max_first_call_against_base",
    ]
    assert len(gates.applied_to(Speed(), False).unchecked_gates) == 2


def test_a_speed_failure_is_new_pre_existing_or_fixed_and_a_pre_existing_one_can_be_allowed():
    speeds = {"new": timed(0.5, 1.0, 0.5), "old": timed(0.58, 0.57, 1.01), "fixed": timed(1.0, 0.5, 2.0)}

    def rows(gates):
        return [
            ModelResult(name, "pass", tensors=1, base_status="pass", speed=gates.applied_to(speed, True))
            for name, speed in speeds.items()
        ]

    since = changes(Results(rows(SpeedGates(0.9))))
    assert [[row.name for row in some] for some in (since.new, since.old, since.fixed)] == [
        ["new"],
        ["old"],
        ["fixed"],
    ]
    assert [row.verdict for row in rows(SpeedGates(0.9))] == ["fail", "fail", "pass"]
    assert [row.verdict for row in rows(SpeedGates(0.9, allow_old_failures=True))] == ["fail", "pass", "pass"]
