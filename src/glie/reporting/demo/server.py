"""The demo's HTTP server, which accepts only same-origin requests on the loopback interface."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from importlib import resources
from pathlib import PurePath

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from glie.core.errors import ConfigurationError, GlieError
from glie.reporting.demo.session import Session

Endpoint = Callable[[Request], Awaitable[Response]]

LOOPBACK = "127.0.0.1"
MAX_BODY_BYTES = 8192
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def _create_error_response(message: str, status_code: int) -> Response:
    # A message may quote a lone surrogate from the request, which UTF-8 cannot encode.
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status_code)


def _require_same_origin(endpoint: Endpoint) -> Endpoint:
    async def check_origin(request: Request) -> Response:
        expected_origin = f"http://{request.headers['host']}"
        if request.headers.get("origin", expected_origin) != expected_origin:
            return _create_error_response("Requests from other origins are refused.", 403)
        response = await endpoint(request)
        response.headers.update(_SECURITY_HEADERS)
        return response

    return check_origin


def create_application(session: Session) -> Starlette:
    # Read once, so that no request's path ever reaches the file system.
    files = {
        file.name: (file.read_bytes(), _MEDIA_TYPES[PurePath(file.name).suffix])
        for file in (resources.files(__package__) / "static").iterdir()
        if PurePath(file.name).suffix in _MEDIA_TYPES
    }
    session_lock = asyncio.Lock()

    @_require_same_origin
    async def serve_file(request: Request) -> Response:
        name = request.path_params.get("name", "index.html")
        if name not in files:
            return _create_error_response("No such file.", 404)
        return Response(files[name][0], media_type=files[name][1])

    @_require_same_origin
    async def handle_command(request: Request) -> Response:
        # Another site can send a form or plain text without a CORS preflight, but not JSON.
        if request.headers.get("content-type") != "application/json":
            return _create_error_response("Send a command as application/json.", 415)
        try:
            command = await request.json()
        except (ValueError, RecursionError):
            return _create_error_response("The command is not valid JSON.", 400)
        try:
            async with session_lock:
                return JSONResponse(await run_in_threadpool(session.execute, command))
        except GlieError as error:
            return _create_error_response(str(error), 400)

    return Starlette(
        routes=[
            Route("/command", handle_command, methods=["POST"]),
            Route("/", serve_file),
            Route("/{name}", serve_file),
        ],
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=[LOOPBACK, "localhost"])],
        max_body_size=MAX_BODY_BYTES,
    )


def create_listener(port: int) -> socket.socket:
    """Bind a loopback socket, which queues connections until the server runs. Port 0 is any."""
    if not 0 <= port < 2**16:
        raise ConfigurationError(f"port must be from 0 to 65535; got {port}.")
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError:
        raise ConfigurationError(
            f"Port {port} is in use or not allowed. Choose another, or omit --port."
        ) from None


def create_server(session: Session) -> uvicorn.Server:
    config = uvicorn.Config(
        create_application(session),
        log_level="warning",
        proxy_headers=False,
        ws="none",
        lifespan="off",
    )
    return uvicorn.Server(config)
