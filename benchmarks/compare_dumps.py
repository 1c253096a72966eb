"""Times `cinn-diff compare` on real dumps, beside loading each pair through Paddle and calling allclose.

    python benchmarks/compare_dumps.py [--python EXE] [--repeats N]

EXE holds the Paddle that writes the dumps and runs the peer. It needs about 6 GB of temporary disk.
"""

import argparse
import os
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RTOL = ATOL = 1e-3
COPIES = 10
HUGE_VALUES = 500_000_000


def write_dumps(root):
    """One training step of MobileNetV2. `rounded` moves the input by an ulp, so most files differ."""
    os.environ.update(FLAGS_enable_pir_api="0", FLAGS_save_static_runtime_data="1")
    import numpy as np
    import paddle

    paddle.enable_static()
    image = np.random.default_rng(0).standard_normal((2, 3, 72, 72), dtype=np.float32)
    for name, feed in (("base", image), ("equal", image), ("rounded", np.nextafter(image, np.float32(9)))):
        paddle.set_flags({"FLAGS_static_runtime_data_save_path": str(root / name)})
        paddle.seed(0)
        main, startup = paddle.static.Program(), paddle.static.Program()
        with paddle.static.program_guard(main, startup), paddle.utils.unique_name.guard():
            loss = paddle.mean(paddle.vision.models.mobilenet_v2()(paddle.static.data("x", image.shape)))
            paddle.optimizer.Momentum(0.01).minimize(loss)
        executor = paddle.static.Executor(paddle.CPUPlace())
        executor.run(startup)
        executor.run(main, feed={"x": feed}, fetch_list=[loss])


def peer(base, candidate):
    import numpy as np
    import paddle

    def load(path):
        return np.asarray(paddle.base.core.load_dense_tensor(str(path)))

    files = list((base / "saved_tensors").iterdir())
    agree = [
        np.allclose(load(candidate / "saved_tensors" / file.name), load(file), RTOL, ATOL) for file in files
    ]
    print(agree.count(False))


def enlarge(source, target, nudge):
    """The dump ten times over under other variable names, and one float32 tensor of 2 GB."""
    import numpy as np

    folder = target / "saved_tensors"
    folder.mkdir(parents=True)
    for file in (source / "saved_tensors").iterdir():
        for copy in range(COPIES):
            os.link(file, folder / file.name.replace("put-", f"put-copy{copy}_", 1))
    varint = [HUGE_VALUES >> shift & 0x7F | (0x80 if shift < 28 else 0) for shift in range(0, 35, 7)]
    descriptor = bytes([0x08, 5, 0x10, *varint])
    block = np.random.default_rng(0).standard_normal(1_000_000, dtype=np.float32) * np.float32(1 + nudge)
    with (folder / "scale-output-huge").open("wb") as file:
        file.write(bytes(16) + struct.pack("<i", len(descriptor)) + descriptor)
        for _ in range(HUGE_VALUES // block.size):
            file.write(block.tobytes())


def measure(command):
    """Seconds and peak resident megabytes of a whole process."""
    with tempfile.TemporaryFile() as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read().decode()
    if process.returncode not in (0, 1) or "Traceback" in output:
        sys.exit(output)
    return seconds, usage.ru_maxrss / 1024


def compare(base, candidate):
    return [sys.executable, "-m", "cinn_diff", "compare", base, candidate, f"--rtol={RTOL}", f"--atol={ATOL}"]


def size(dump):
    sizes = [file.stat().st_size for file in (dump / "saved_tensors").iterdir()]
    return len(sizes), sum(sizes) / 1e6


def benchmark(root, python, repeats):
    # Without cached bytecode, most of the peer's time would go on compiling Paddle's Python files.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(root / "bytecode")
    measure([python, __file__, "--write", root])
    measure(compare(root / "base", root / "equal"))
    files, megabytes = size(root / "base")
    print(
        f"{files:,} files and {megabytes:,.0f} MB a dump; median of {repeats}; load {os.getloadavg()[0]:.1f}"
    )
    for name in ("equal", "rounded"):
        commands = (
            compare(root / "base", root / name),
            [python, __file__, "--peer", root / "base", root / name],
        )
        rounds = [[measure(command)[0] for command in commands] for _ in range(repeats)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"{name}: compare {ours:.2f} s, Paddle and allclose {theirs:.2f} s, {theirs / ours:.1f}x faster"
        )

    enlarge(root / "base", root / "large base", 0)
    enlarge(root / "rounded", root / "large rounded", 1e-6)
    os.sync()
    large_files, large_megabytes = size(root / "large base")
    runs = [measure(compare(root / "large base", root / "large rounded")) for _ in range(repeats)]
    seconds = statistics.median(seconds for seconds, _ in runs)
    print(
        f"{large_files:,} files, {large_megabytes:,.0f} MB: {seconds:.1f} s, {seconds / ours:.1f}x the time"
        f" for {large_megabytes / megabytes:.1f}x the bytes; peak {max(peak for _, peak in runs):.0f} MB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--write", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--peer", type=Path, nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write:
        write_dumps(options.write)
    elif options.peer:
        peer(*options.peer)
    else:
        with tempfile.TemporaryDirectory() as root:
            benchmark(Path(root), options.python, options.repeats)


if __name__ == "__main__":
    main()
