"""Sets up the capture inside a user's script, as soon as the script has imported Paddle."""

from __future__ import annotations

import os
import traceback
from contextlib import ExitStack
from typing import Any

from ...wire.script_protocol import WANTS_GPUS, ScriptRequest, give_up, process_folder, rank
from .. import device
from ..exceptions import summarise

# They stay for as long as the script runs.
_HOOKS = ExitStack()


def install() -> None:
    order = ScriptRequest.from_environment()
    try:
        # Not on a GPU before the script says which: a launcher and its ranks choose their own.
        device.prepare("cpu") if order.device == "cpu" else device.require_supported()
    except Exception as problem:
        traceback.print_exception(problem)
        give_up(order, summarise(problem))
    # On an unsupported Paddle these imports would fail with a message that helps nobody.
    from ..containment import seed_everything
    from .script_watcher import ScriptWatcher

    device.keep_temporary_files_together()
    # A script that seeds nothing would otherwise give each Paddle build other weights.
    seed_everything(order.seed + rank())
    _HOOKS.enter_context(ScriptWatcher(order).installed())
    if order.gpus:
        _launch_on_the_given_gpus(order)


def _launch_on_the_given_gpus(order: ScriptRequest) -> None:
    """`launch --gpus 0,1` names GPUs of its author's machine. Here it means any two that are free."""
    from paddle.distributed.launch.context.device import Device

    def select(_device: Any, devices: str = "") -> list[str]:
        count = len(devices.split(",")) if devices else order.gpus
        if count > order.gpus:
            (process_folder(order) / WANTS_GPUS).write_text(str(count))
            os._exit(1)
        return [str(place) for place in range(count)]

    Device.get_selected_devices = select
