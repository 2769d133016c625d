"""Holds the server and the client behind warm.py.

The server has done the imports, and forks a process whenever a client asks.
"""

import contextlib
import marshal
import os
import select
import signal
import socket
import sys

# These are read when they are needed. Any other variable may change what an import does.
_READ_LATER = ("PARETOBOARD_", "PYTEST_", "STAND_IN_")
_SET_BY_OTHERS = {"_", "OLDPWD", "PWD", "SHLVL"}


def _read_early(variables):
    return {
        name: text
        for name, text in variables.items()
        if not name.startswith(_READ_LATER) and name not in _SET_BY_OTHERS
    }


def ask(address, *arguments):
    """Has the server run the arguments, and exits as the forked process did.

    If a fork would behave differently, it runs them in a new Python.
    """
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(connection, [b"."], [0, 1, 2])
        connection.sendall(marshal.dumps((arguments, os.getcwd(), dict(os.environ))))  # noqa: PTH109
        code = marshal.load(connection.makefile("rb"))
    if code is None:
        os.execv(sys.executable, [sys.executable, *arguments])
    if code < 0:
        os.kill(os.getpid(), -code)
    sys.exit(code)


def serve(descriptor, *modules):
    """Imports the modules, and serves until its input closes, as it does however the tests end."""
    usual = _read_early(os.environ)
    for name in modules:
        __import__(name)
    listener = socket.socket(fileno=int(descriptor))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                listener.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                try:
                    connection.sendall(marshal.dumps(_answer(connection, usual)))
                finally:
                    os._exit(0)


def _answer(connection, usual):
    """Runs one client's request, and returns its exit code, or None if it needs a new Python."""
    import threading

    streams = socket.recv_fds(connection, 1, 3)[1]
    arguments, folder, variables = marshal.load(connection.makefile("rb"))
    arguments = arguments[1:] if arguments[0] == "-I" else arguments
    if _read_early(variables) != usual or not (arguments[0] == "-c" or arguments[0][0] == "/"):
        return None
    pid = os.fork()
    if pid == 0:
        os.setsid()
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
        os.chdir(folder)
        for name in [name for name in os.environ if name.startswith(_READ_LATER)]:
            del os.environ[name]
        os.environ.update(variables)
        os._exit(_run(arguments))

    def end_with_the_asker():
        connection.recv(1)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)

    threading.Thread(target=end_with_the_asker, daemon=True).start()
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _run(arguments):
    """Does what `python -c CODE ...` or `python /SCRIPT ...` would, and returns the exit code."""
    import runpy

    try:
        if arguments[0] == "-c":
            sys.argv = ["-c", *arguments[2:]]
            exec(arguments[1], {"__name__": "__main__"})
        else:
            sys.argv = list(arguments)
            runpy.run_path(arguments[0], run_name="__main__")
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException:
        sys.excepthook(*sys.exc_info())
        return 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return 0


if __name__ == "__main__":
    {"ask": ask, "serve": serve}[sys.argv[1]](*sys.argv[2:])
