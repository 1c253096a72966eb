"""A network namespace that has only loopback. act looks for a route to the internet as it starts."""

import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

from tests.github.tools import unavailable

# Brings loopback up, hands a listening socket out to the tests, and keeps the namespace alive until they end.
KEEPER = """\
import fcntl, socket, struct, sys
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
assert [name for _, name in socket.if_nameindex()] == ["lo"]
fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
channel = socket.socket(fileno=int(sys.argv[1]))
listener = socket.create_server(("127.0.0.1", 0))
socket.send_fds(channel, [b"listening"], [listener.fileno()])
channel.recv(1)
"""


@contextmanager
def loopback_only():
    """Yield a socket that listens inside the namespace, and the prefix that runs a command there."""
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        unavailable("act needs a network namespace: install util-linux, on Linux")
    ours, theirs = socket.socketpair()
    command = ["unshare", "--map-root-user", "--net", sys.executable, "-c", KEEPER, str(theirs.fileno())]
    with (
        subprocess.Popen(command, pass_fds=[theirs.fileno()], stderr=subprocess.PIPE, text=True) as keeper,
        ours,
    ):
        theirs.close()
        _, descriptors, _, _ = socket.recv_fds(ours, 16, 1)
        if not descriptors:
            unavailable(f"act needs a network namespace, and none could be made: {keeper.stderr.read()}")
        enter = ["nsenter", f"--target={keeper.pid}", "--user", "--net", "--preserve-credentials"]
        yield socket.socket(fileno=descriptors[0]), enter
