"""Access control: every request must come from this machine's page and carry the token."""

import secrets
from urllib.parse import parse_qsl, urlencode

from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

ALLOWED_HOSTS = ["127.0.0.1", "localhost"]

_RESPONSE_HEADERS = [
    # Streamlit's front end needs inline and evaluated scripts. Only their origin is restricted.
    (
        b"content-security-policy",
        b"default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'",
    ),
    (b"referrer-policy", b"same-origin"),
]
_FORBIDDEN_MESSAGE = "Open the address that `recsys app` printed, including its token."


class AccessGuard:
    """ASGI middleware that passes only same-origin requests whose path begins with the token.

    `/PAGE?token=TOKEN` redirects to `/TOKEN/PAGE`. The token is in the path and not in a cookie
    because a browser sends a cookie to every port of a host, including another account's server.
    The origin is checked here because Streamlit's check asks an outside service for this
    machine's address.

    Args:
        app: The application, served under `/TOKEN/`.
        token: The secret that grants access.
        single_use_token: Accepted once in place of `token`. It is for the browser's command line,
            which other accounts can read.
    """

    def __init__(self, app: ASGIApp, token: str, single_use_token: str | None = None) -> None:
        self._app = app
        self._token = token
        self._single_use_token = single_use_token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_RESPONSE_HEADERS]
            await send(message)

        app = self._app if scope["type"] == "lifespan" else self._select_app(scope)
        if app:
            await app(scope, receive, send_with_headers)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await PlainTextResponse(_FORBIDDEN_MESSAGE, 403)(scope, receive, send_with_headers)

    def _select_app(self, scope: Scope) -> ASGIApp | None:
        if not _is_same_origin(dict(scope["headers"])):
            return None
        if _matches_token(scope["path"].removeprefix("/").partition("/")[0], self._token):
            return self._app
        if scope["type"] != "http":
            return None
        parameters = dict(parse_qsl(scope["query_string"].decode("latin-1"), True))
        given_token = parameters.pop("token", "")
        if self._single_use_token and _matches_token(given_token, self._single_use_token):
            self._single_use_token = None
        elif not _matches_token(given_token, self._token):
            return None
        query = f"?{urlencode(parameters)}" if parameters else ""
        return RedirectResponse(f"/{self._token}{scope['path']}{query}", 303)


def create_token() -> str:
    """Return 128 random bits as text that needs no escaping in a URL."""
    return secrets.token_hex(16)


def _matches_token(text: str, token: str) -> bool:
    return secrets.compare_digest(text.encode(errors="replace"), token.encode())


def _is_same_origin(headers: dict[bytes, bytes]) -> bool:
    host = headers.get(b"host", b"")
    expected_origin = b"http://" + host
    is_allowed_host = host.partition(b":")[0].decode("latin-1") in ALLOWED_HOSTS
    return is_allowed_host and headers.get(b"origin", expected_origin) == expected_origin
