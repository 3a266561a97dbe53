"""The ``fusionkit`` command. Each subcommand imports what is slow only when it runs."""

from __future__ import annotations

import argparse
import contextlib
import gc
import io
import os
import shlex
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import fusionkit
from fusionkit.cli import apply, check, compare, demo, export, fuse, new_plugin, plugins, show

_COMMANDS = (fuse, apply, show, export, compare, demo, plugins, new_plugin, check)
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_STOP_SIGNALS = ("SIGTERM", "SIGHUP")  # By name, since Windows lacks the second.


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\nSee {self.prog} --help.\n")


def program() -> int:
    """:func:`main`, for a process that ends with it."""
    # Looking for cycles among the libraries' objects, on import and at exit, takes 0.4 s.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status = main()
    gc.freeze()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    _set_encodings()
    argv = sys.argv[1:] if argv is None else list(argv)
    parser = _Parser("fusionkit", description="One better prediction from several models.")
    parser.add_argument("--version", action="version", version=fusionkit.__version__)
    parser.add_argument("--traceback", action="store_true", help="show where an error arose")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2].replace("_", "-")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run, command_line=shlex.join(["fusionkit", *argv]))
        command.set_defaults(parser=command)
        module.add_arguments(command)
    args = parser.parse_args(argv or ["--help"])
    try:
        with _exiting_on_signals(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = args.run(args) or 0
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except BrokenPipeError:  # The reader, such as head, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        if args.traceback:
            raise
        if isinstance(error, OSError) and error.filename:
            return _fail(f"{error.filename}: {error.strerror}", 1)
        is_worded = isinstance(error, ValueError | TypeError | ImportError | MemoryError | OSError)
        return _fail(str(error) if is_worded and str(error) else repr(error), 1)
    return status


def _set_encodings() -> None:
    """Results are UTF-8 in any locale. Messages keep the terminal's encoding, with escapes."""
    for stream, encoding in ((sys.stdout, "utf-8"), (sys.stderr, None)):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


@contextlib.contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """Unwind on a request to stop, so that drafts are removed. By default Python dies at once."""
    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in signal.Signals:
                # nohup ignores SIGHUP, and that must stand.
                if number.name in _STOP_SIGNALS and signal.getsignal(number) == signal.SIG_DFL:
                    signal.signal(number, lambda received, _: sys.exit(128 + received))
                    restore.callback(signal.signal, number, signal.SIG_DFL)
        yield


def _print_one_line(message: str) -> None:
    print("fusionkit:", *message.split(), file=sys.stderr)


def _fail(message: str, status: int) -> int:
    _print_one_line(message)
    return status


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    _print_one_line(f"warning: {message}")
