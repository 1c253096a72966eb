"""The worker's loop. It answers once when it has started, then once for each request."""

from __future__ import annotations

import gc
import pickle
import sys
from contextlib import nullcontext
from dataclasses import replace
from multiprocessing.connection import Connection

from ..wire.requests import PICKLE_PROTOCOL
from .exceptions import as_failure, start_failure
from .read_watch import watch_reads


def serve(request_fd: int, answer_fd: int, device: str) -> None:
    """Import Paddle, and then answer the runner's requests until the runner closes its pipe."""
    requests = Connection(request_fd, writable=False)
    answers = Connection(answer_fd, readable=False)

    last_sent: object = None

    def send(message: object) -> None:
        """Flush the output streams, and send an answer or a stage name to the runner."""
        nonlocal last_sent
        last_sent = message
        sys.stdout.flush()
        sys.stderr.flush()
        answers.send_bytes(pickle.dumps(message, PICKLE_PROTOCOL))

    watch = watch_reads()
    # Paddle's modules are never freed, so collecting them would only slow the start and each later
    # collection.
    gc.disable()
    try:
        from .dispatch import Dispatcher

        dispatcher = Dispatcher(device, send)
    except Exception as problem:
        send(start_failure(problem))
        return
    gc.freeze()
    gc.enable()
    if watch:
        watch.hide_from_sot()
        watch.keep_all()
    send(None)
    while True:
        try:
            request = pickle.loads(requests.recv_bytes())
        except EOFError:
            return
        try:
            with watch.serving() if watch else nullcontext():
                answer = dispatcher.handle(request)
        except (Exception, SystemExit) as problem:
            answer = as_failure(problem)
            if last_sent == "second run":
                answer = replace(answer, message=f"{answer.message} It came on the second run.")
        send(answer)
