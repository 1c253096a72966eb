"""Sets up the capture inside a user's script, as soon as the script has imported Paddle."""

from __future__ import annotations

import os
import traceback
from contextlib import ExitStack
from typing import Any

from ...wire.script_protocol import WANTS_GPUS, ScriptRequest, give_up, process_folder, rank
from .. import device
from ..exceptions import summarise

# The hooks stay installed for as long as the script runs.
_HOOKS = ExitStack()


def install() -> None:
    """Prepare Paddle, seed the generators, and start watching the script's to_static calls."""
    request = ScriptRequest.from_environment()
    try:
        # Do not choose a GPU before the script does: a launcher and its ranks choose their own.
        device.prepare("cpu") if request.device == "cpu" else device.require_supported()
    except Exception as problem:
        traceback.print_exception(problem)
        give_up(request, summarise(problem))
    # Import these late: on an unsupported Paddle they would fail with a confusing message.
    from ..containment import seed_everything
    from .script_watcher import ScriptWatcher

    device.keep_temporary_files_together()
    # A script that seeds nothing would otherwise give each Paddle build other weights.
    seed_everything(request.seed + rank())
    _HOOKS.enter_context(ScriptWatcher(request).installed())
    if request.gpus:
        _launch_on_the_given_gpus(request)


def _launch_on_the_given_gpus(request: ScriptRequest) -> None:
    """Make Paddle's launcher use the GPUs that the runner assigned.

    `launch --gpus 0,1` names GPUs on the author's machine. Here it means any two free GPUs.
    """
    from paddle.distributed.launch.context.device import Device

    def select(_device: Any, devices: str = "") -> list[str]:
        """Return the GPU indexes for the launcher, or ask the runner for more GPUs and exit."""
        count = len(devices.split(",")) if devices else request.gpus
        if count > request.gpus:
            (process_folder(request) / WANTS_GPUS).write_text(str(count))
            os._exit(1)
        return [str(place) for place in range(count)]

    Device.get_selected_devices = select
