"""A made-up piece of Paddle's source, and a way to check cases in workers that the tests share."""

import subprocess

from cinn_diff.runner.cases.batch import check_batch
from cinn_diff.runner.cases.shared_row import SharedRow

RULES_PATH = "paddle/fluid/primitive/decomp_rule/decomp_rule/composite.h"
RULES = """\
#pragma once

namespace paddle {
namespace primitive {

template <typename T>
Tensor widened(const Tensor& x) {
  return cast<T>(x);
}

template <typename T>
Tensor lerp_decomp(const Tensor& x, const Tensor& y, const Tensor& weight) {
  Tensor step = y - x;
  return widened<T>(x) + weight * step;
}

template <typename T>
Tensor p_norm_decomp(const Tensor& x, const float& order) {
  return root<T>(widened<T>(x), order);
}

template <typename T>
Tensor silu_decomp(const Tensor& x) {
  check(x);
  return x * sigmoid<T>(x);
}

}  // namespace primitive
}  // namespace paddle
"""


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True)


def commit(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "A change")


def check_cases(job, task):
    run = SharedRow(task, task.cases)
    while batch := run.next_batch():
        check_batch(run, job, batch)
    return run.row
