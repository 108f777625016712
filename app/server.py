"""The web server, which listens on 127.0.0.1 and makes no outside request."""

import asyncio
import contextlib
import os
import socket
import sys
import threading
import webbrowser
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from starlette.routing import Mount
from starlette.types import ASGIApp, Receive, Scope, Send

from recsys._utils.option_names import format_option
from recsys.errors import InputError

from .access import ALLOWED_HOSTS, AccessGuard, create_token
from .state import AppState

HOST = "127.0.0.1"
_MAX_UPLOAD_MEGABYTES = 2000

# These override any config.toml and any STREAMLIT_ environment variable.
_STREAMLIT_OPTIONS: dict[str, Any] = {
    "browser.gatherUsageStats": False,
    "client.showErrorDetails": "none",
    "client.showErrorLinks": False,
    "client.toolbarMode": "viewer",
    "global.developmentMode": False,
    "logger.enableRich": False,
    "logger.level": "error",
    # A fast rerun would start while the previous run is still changing the settings.
    "runner.fastReruns": False,
    "runner.postScriptGC": False,
    "secrets.files": [],
    "server.address": HOST,
    "server.allowedHosts": ALLOWED_HOSTS,
    "server.enableAgentApi": False,
    "server.enableCORS": True,
    "server.enableStaticServing": False,
    "server.enableXsrfProtection": True,
    "server.fileWatcherType": "none",
    "server.headless": True,
    "server.maxUploadSize": _MAX_UPLOAD_MEGABYTES,
    "server.showEmailPrompt": False,
    "theme.baseFontSize": 15,
    "theme.light.primaryColor": "#0067A3",
    "theme.dark.primaryColor": "#2F8FD0",
}


class Server:
    """Binds its port at once, so that a browser can connect while the app is still loading.

    Args:
        port: The port, or 0 for any free one.

    Raises:
        InputError: The port is unavailable.
    """

    def __init__(self, port: int) -> None:
        try:
            self._listener = socket.create_server((HOST, port))
        except OSError as error:
            cause = os.strerror(error.errno or 0).lower()
            raise InputError(
                f"cannot use port {port} ({cause}): choose another with {format_option('port')}"
            ) from None
        self.port: int = self._listener.getsockname()[1]
        self._token, self._single_use_token = create_token(), create_token()

    @property
    def url(self) -> str:
        """The address that opens the app, including its token."""
        return self._build_url(self._token)

    def open_browser(self) -> None:
        # On a thread, because some browsers return only when they are closed.
        url = self._build_url(self._single_use_token)
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    def close(self) -> None:
        self._listener.close()

    def serve_forever(self, state: AppState) -> None:
        """Answer requests until Ctrl-C."""
        import streamlit as st
        import uvicorn
        from streamlit.web.bootstrap import load_config_options

        component_app: Future[ASGIApp] = Future()

        def run_script() -> None:
            component_app.result()
            from .shell import show_app

            show_app(state)

        async def call_component_app(scope: Scope, receive: Receive, send: Send) -> None:
            app = await asyncio.wrap_future(component_app)
            await app(scope, receive, send)

        options = {"server.port": self.port, "server.baseUrlPath": self._token}
        # Streamlit also reads .streamlit/config.toml in the working directory, which is the user's.
        with contextlib.chdir(Path(__file__).parent):
            load_config_options(_STREAMLIT_OPTIONS | options)
        # A request passes through several threads, each of which waits this long for the GIL.
        sys.setswitchinterval(0.001)
        app = st.App(run_script, routes=[Mount(f"/{self._token}/recsys", call_component_app)])
        config = uvicorn.Config(
            AccessGuard(app, self._token, self._single_use_token),
            log_level="error",
            ws_per_message_deflate=False,
            timeout_graceful_shutdown=2,
        )
        threading.Thread(target=_load_pages, args=(state, component_app), daemon=True).start()
        with contextlib.suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([self._listener])
        state.jobs.stop_jobs()

    def _build_url(self, token: str) -> str:
        return f"http://{HOST}:{self.port}/?token={token}"


def _load_pages(state: AppState, component_app: Future[ASGIApp]) -> None:
    """Import the numerical modules and load their kernels, while the browser loads Streamlit.

    Requests wait for `component_app`, because importing one package on two threads can fail.
    """
    try:
        from .api import create_router
        from .computations.warm_up import warm_up_defaults

        warm_up_defaults()
        component_app.set_result(create_router(state))
    except Exception as error:
        component_app.set_exception(error)
