import asyncio
import http.client
import re
import signal
import socket
import subprocess
import sys
from contextlib import closing

import pytest
from recsys.app.access import AccessGuard
from recsys.app.server import HOST, Server

from recsys.cli.main import run_command

LOCAL_HEADERS = {"host": "127.0.0.1:8501"}


def run_app_command(capsys, *arguments):
    with pytest.raises(SystemExit) as exit_info:
        run_command(["app", *map(str, arguments), "--no-browser"])
    output = capsys.readouterr()
    assert (exit_info.value.code, output.out, len(output.err.splitlines())) == (2, "", 1)
    return output.err


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [(["missing.csv"], "missing.csv"), (["--top", "0x3"], "--top"), (["--scale", "5"], "--scale")],
)
def test_bad_input_is_refused_before_the_app_starts(arguments, expected_text, capsys):
    assert expected_text in run_app_command(capsys, *arguments, "--port", 0)


def test_a_busy_port_is_named(capsys):
    with closing(Server(0)) as server:
        assert f"port {server.port}" in run_app_command(capsys, "--port", server.port)


def test_server_needs_its_token_ignores_local_config_and_exits_cleanly(tmp_path):
    (tmp_path / ".streamlit").mkdir()
    for name in ("config", "secrets"):
        (tmp_path / ".streamlit" / f"{name}.toml").write_text("[this is not TOML")
    command = [sys.executable, "-m", "recsys", "app", "--port", "0", "--no-browser"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, cwd=tmp_path
    ) as process:
        try:
            pattern = r"http://127\.0\.0\.1:(\d+)/\?token=(\w{32})\s"
            port, token = re.search(pattern, process.stdout.readline()).groups()

            def send_request(path):
                with closing(http.client.HTTPConnection(HOST, port, timeout=300)) as connection:
                    connection.request("GET", path)
                    return connection.getresponse()

            response = send_request(send_request(f"/?token={token}").getheader("location"))
            assert response.status == 200
            assert "default-src 'self'" in response.getheader("content-security-policy")
            for path in ("/", "/_stcore/health", "/recsys/assets/main.js", "/recommend"):
                assert (send_request(f"/{token}{path}").status, send_request(path).status) == (
                    200,
                    403,
                )
        finally:
            process.send_signal(signal.SIGINT)
        output = [line for line in process.stdout if not line.startswith("Compiling")]
    assert (process.returncode, output) == (0, [])
    socket.create_server((HOST, int(port))).close()


class GuardClient:
    def __init__(self):
        self.guard = AccessGuard(self.send_response, "secret", single_use_token="once")

    async def send_response(self, scope, receive, send):
        await send({"type": "reached"})

    def send_request(self, url, kind="http", headers=LOCAL_HEADERS):
        """Return "reached", a redirect's location, or "refused"."""
        path, _, query = url.partition("?")
        encoded_headers = [(name.encode(), value.encode()) for name, value in headers.items()]
        scope = {"type": kind, "path": path, "query_string": query.encode()}
        messages = []

        async def send(message):
            messages.append(message)

        asyncio.run(self.guard(scope | {"headers": encoded_headers}, None, send))
        if messages[0].get("status") == 303:
            return dict(messages[0]["headers"])[b"location"].decode()
        is_refused = messages[0].get("status") == 403 or messages[0]["type"] == "websocket.close"
        return "refused" if is_refused else messages[0]["type"]


@pytest.mark.parametrize("kind", ["http", "websocket"])
@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        (LOCAL_HEADERS, "reached"),
        ({"host": "localhost:9000", "origin": "http://localhost:9000"}, "reached"),
        ({"host": "elsewhere.invalid:8501"}, "refused"),
        (LOCAL_HEADERS | {"origin": "http://elsewhere.invalid"}, "refused"),
        (LOCAL_HEADERS | {"origin": "http://127.0.0.1:9000"}, "refused"),
        ({}, "refused"),
    ],
)
def test_guard_requires_the_same_origin(kind, headers, expected):
    assert GuardClient().send_request("/secret/_stcore/stream", kind, headers) == expected


@pytest.mark.parametrize("kind", ["http", "websocket"])
@pytest.mark.parametrize(
    "url",
    ["/", "/_stcore/stream", "/media/a.csv", "/recsys/jobs/1/files/predictions.csv", "/secretx/",
     "/x/secret/", "/once/", "/?token=", "/?token=secre", "/é?token=%FF"],
)  # fmt: skip
def test_guard_requires_the_token(kind, url):
    assert GuardClient().send_request(url, kind) == "refused"


def test_token_parameter_redirects_to_the_page_with_its_settings():
    client = GuardClient()
    assert client.send_request("/batch?loss=squared&token=secret&limit=") == (
        "/secret/batch?loss=squared&limit="
    )
    assert [client.send_request("/?token=once") for _ in range(2)] == ["/secret/", "refused"]
