"""`recsys app`."""

from contextlib import closing
from typing import Annotated

from typer import Option

from recsys.cli import options as shared
from recsys.cli.data_options import LimitOption, add_read_options
from recsys.cli.terminal import print_notice
from recsys.ratings.options import ReadOptions
from recsys.settings import Options


@add_read_options()
def run_app(
    file: shared.OptionalFileArgument = None,
    *,
    port: Annotated[
        int,
        Option(metavar="N", min=0, max=65535, help="The port on 127.0.0.1; 0 for any free one."),
    ] = 8501,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
    read_options: ReadOptions,
    limit: LimitOption = None,
    seed: shared.SeedOption = Options.seed,
) -> None:
    """Replay, inspect and recommend in the browser, on this machine only."""
    from recsys.app.server import Server
    from recsys.app.state import AppState, LaunchArguments

    with closing(Server(port)) as server:
        state = AppState(LaunchArguments(file, read_options, limit))
        print_notice(f"The app is at {server.url}  (Ctrl-C stops it)")
        if not no_browser:
            server.open_browser()
        server.serve_forever(state)
