"""The worker's handling of a GPU, on Paddles that differ in their flags."""

import paddle

from cinn_diff.worker import device


def test_memory_is_given_back_on_a_paddle_that_lacks_the_error_flag(monkeypatch):
    # Paddle 3.1.0 has no FLAGS_check_cuda_error. No Paddle has this one, and each refuses it in the same way.
    monkeypatch.setattr(device, "CHECK_CUDA_ERROR", "FLAGS_that_this_paddle_lacks")
    emptied = []
    monkeypatch.setattr(device, "on_gpu", lambda: True)
    monkeypatch.setattr(paddle.device.cuda, "empty_cache", lambda: emptied.append("cache"))
    device.give_memory_back()
    assert emptied == ["cache"]
