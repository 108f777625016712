"""The entry point: command registration, signal handling, and errors as one-line messages."""

import atexit
import errno
import gc
import os
import signal
import sys
import threading
from types import FrameType
from typing import Annotated, NoReturn

import typer

from recsys import __version__
from recsys._utils.option_names import format_command_option, use_option_style
from recsys.cli.app import run_app
from recsys.cli.batch import run_batch
from recsys.cli.compare import run_compare
from recsys.cli.evaluate import run_evaluate
from recsys.cli.fetch import run_fetch
from recsys.cli.inspect import run_inspect
from recsys.cli.predict import run_predict
from recsys.cli.recommend import run_recommend
from recsys.cli.replay import run_replay
from recsys.cli.terminal import configure_output_encoding, print_notice
from recsys.errors import InputError, RecsysError

_EXIT_TIMEOUT_SECONDS = 1.0

cli = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"r2-recsys {__version__}")
        raise typer.Exit


@cli.callback()
def _parse_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    """Online collaborative filtering, with regret against the best trace-norm matrix."""


cli.command("app")(run_app)
cli.command("replay")(run_replay)
cli.command("batch")(run_batch)
cli.command("evaluate")(run_evaluate)
cli.command("compare")(run_compare)
cli.command("recommend")(run_recommend)
cli.command("predict")(run_predict)
cli.command("inspect")(run_inspect)
cli.command("fetch")(run_fetch)


def main() -> None:
    """Configure the process, run the command in `sys.argv`, and exit with its status."""
    # Garbage collection over the libraries' objects, during imports and at exit, would take a
    # third of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    configure_output_encoding()
    received_signals: list[int] = []

    def raise_interrupt(signal_number: int, frame: FrameType | None) -> NoReturn:
        received_signals.append(signal_number)
        raise KeyboardInterrupt

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, raise_interrupt)
    try:
        run_command(sys.argv[1:])
    except BaseException as error:
        # An interrupt inside a kernel call can surface as any error, such as SystemError.
        if received_signals and getattr(error, "code", None) != 0:
            _exit_promptly(128 + received_signals[0])
        raise


def run_command(arguments: list[str]) -> None:
    """Run one command in this process, and raise `SystemExit` with its status."""
    try:
        with use_option_style(format_command_option):
            cli(arguments, prog_name="recsys")
    except Exception as error:
        if _is_out_of_memory(error):
            print_notice("recsys: out of memory. Use fewer forecasters or less data.")
            sys.exit(1)
        if not isinstance(error, RecsysError | OSError):
            raise
        print_notice(f"recsys: {error}")
        sys.exit(2 if isinstance(error, InputError | OSError) else 1)


def _is_out_of_memory(error: Exception) -> bool:
    """Whether an allocation failed, including that of a shared library or a thread's stack."""
    if isinstance(error, ImportError | RuntimeError):
        return any(text in str(error) for text in ("failed to map segment", "start new thread"))
    return isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM


def _exit_promptly(status: int) -> NoReturn:
    """Exit normally, unless a worker thread stays in a kernel or the compiler for too long."""
    timer = threading.Timer(_EXIT_TIMEOUT_SECONDS, os._exit, [status])
    timer.daemon = True
    timer.start()
    sys.exit(status)
