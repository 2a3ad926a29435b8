"""A process that imports the large libraries once, and forks each worker process of an embedded cluster.

Otherwise every worker, actor and restart spends seconds on the same imports.
"""

import fcntl
import gc
import json
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from reelcap.cluster.ray_internals import become_worker


@contextmanager
def fork_server(path: Path, modules: Sequence[str], variables: Mapping[str, str]) -> Iterator[None]:
    """Run a server on the socket `path` for the block. `variables` are those that must be set before the imports."""
    environment = {"OMP_NUM_THREADS": "1", **os.environ, **variables, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        server = subprocess.Popen(
            [sys.executable, "-m", __name__, str(listener.fileno()), *modules],
            stdin=subprocess.PIPE,  # it ends when this closes, however we end
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            env=environment,
            process_group=0,  # Ctrl-C is for the driver alone
        )
    with server:
        try:
            yield
        finally:
            server.kill()


def _serve(listener: socket.socket, modules: Sequence[str]) -> socket.socket:
    """Fork for each connection. Returns only in the new process, with its connection."""
    gc.disable()
    for module in modules:
        import_module(module)
    gc.freeze()  # a collection would copy every page that the workers share
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel collects the children
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        connection, _ = listener.accept()
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return connection
        connection.close()
    os._exit(0)  # without the seconds that unloading the libraries takes


def _take_over(connection: socket.socket) -> list[str]:
    """Adopt the output and environment of the process at the other end, die when it does, and return its arguments."""
    os.setpgid(0, 0)  # Ray ends a worker's whole group
    _, outputs, _, _ = socket.recv_fds(connection, 1, 2)
    for number, stream in enumerate([os.open(os.devnull, os.O_RDONLY), *outputs]):
        os.dup2(stream, number)
        os.close(stream)
    with connection.makefile("rb") as request:
        arguments, variables = json.loads(request.readline())
    os.environ.clear()
    os.environ.update(variables)
    fcntl.fcntl(connection, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)  # when it closes, SIGIO ends this process
    connection.sendall(b"\0")
    return arguments


if __name__ == "__main__":
    _connection = _serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2:])
    become_worker(_take_over(_connection))
