"""What a failure says of a worker that died. The crashes are real; CINN's logs are in test_cinn_route.py."""

from cinn_diff.runner.processes.crash_log import describe_crash
from cinn_diff.runner.processes.worker_log import Log
from tests.engine.support import write_model

VECTOR = "std::vector<paddle::Tensor, std::allocator<paddle::Tensor> > const&"
ABORTED = "\n".join(
    [
        "terminate called after throwing an instance of 'std::out_of_range'",
        "  what():  vector::_M_range_check",
        "",
        *("-" * 38, "C++ Traceback (most recent call last):", "-" * 38),
        *(f"{n}   paddle::framework::Step{n}({', '.join([VECTOR] * 9)})" for n in range(40)),
        "40  void phi::PadKernel<float, phi::CPUContext>(phi::CPUContext const&)",
        "41  phi::DenseTensor::AllocateFrom(phi::Allocator*) const",
        "42  GOMP_parallel",
        "",
        *("-" * 22, "Error Message Summary:", "-" * 22),
        "FatalError: `Process abort signal` is detected by the operating system.",
        "  [TimeInfo: *** Aborted at 1 (unix time) ***]",
    ]
)


def test_a_long_stack_leaves_room_for_the_last_words():
    log = Log()
    log.add(ABORTED.encode())
    assert "what():  vector::_M_range_check\nC++ stack, innermost last:\n" in log.end()
    assert "  phi::PadKernel\n  phi::DenseTensor::AllocateFrom\n  GOMP_parallel\nFatalError" in log.end()
    assert describe_crash(ABORTED) == [
        "It aborted with: vector::_M_range_check.",
        "It was in phi::PadKernel.",
    ]


def test_a_real_segfault_is_reported_with_its_signal_and_its_kernel(tmp_path, check):
    wild = "paddle._C_ops.as_strided(paddle.ones([2]), [1000, 1000], [1 << 34, 1], 0).contiguous()"
    row = check(file=write_model(tmp_path, "return x", wild))
    assert "The process was ended by SIGSEGV" in row.message
    assert "It was in phi::ContiguousKernel." in row.message
    assert "  phi::ContiguousKernel\n" in row.log_tail
