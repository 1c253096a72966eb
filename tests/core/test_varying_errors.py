import pytest

from cinn_diff.core.compare.runs import Failure, Run
from cinn_diff.core.faults.known_failures import KnownFault
from cinn_diff.core.faults.varying_errors import VaryingErrors

WRONG_SHAPE = Failure("inferred_shape", "Shape inference raised ValueError")
RAISED = Failure("crash", "ValueError: the axis is out of range")
SEGFAULT = Failure("crash", "The process was ended by SIGSEGV (Segmentation fault) while compiling.")


def reported(known, failures):
    """Return the failure that is reported for a case whose runs fail in these ways, in turn."""
    message = known.signature if known.kind == "crash" else None
    entry = KnownFault("pd_op.sum", symptom=known.kind, message=message, cases=frozenset(["sum 0/1"]))
    runs = (Run(failure=failure) for failure in failures)
    return VaryingErrors([entry]).run(lambda: next(runs)).failure


@pytest.mark.parametrize(
    ("known", "other"), [(WRONG_SHAPE, SEGFAULT), (WRONG_SHAPE, RAISED), (RAISED, WRONG_SHAPE)]
)
def test_another_kind_of_error_is_new_unless_the_known_error_comes_back(known, other):
    assert reported(known, [other] * 10 + [known]) == known
    assert reported(known, [other] * 100) == other


def test_a_hang_does_not_run_again():
    hang = Failure("timeout", "It did not finish compiling.")
    assert reported(WRONG_SHAPE, [hang, WRONG_SHAPE]) == hang
