"""What an embedded raylet runs to start a worker process: it has the fork server start one, and lives as long.

This is a script, and imports only the standard library. Ray recognises it by its name.
"""

import json
import os
import socket
import sys
from contextlib import suppress

SOCKET_VARIABLE = "REELCAP_FORK_SERVER"

if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as server, suppress(ConnectionError):
        server.connect(os.environ[SOCKET_VARIABLE])
        socket.send_fds(server, [b"\0"], [1, 2])
        server.sendall(json.dumps([sys.argv[1:], dict(os.environ)]).encode() + b"\n")
        if server.recv(1):  # the worker exists
            server.recv(1)
            sys.exit()
    # The server has died, so Ray's own script takes over.
    os.execv(sys.executable, [sys.executable, "-m", "ray._private.workers.setup_worker", *sys.argv[1:]])
