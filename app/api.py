"""The HTTP routes that the page component calls: job status, frames, ratings and downloads."""

import io
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route, Router

from recsys._utils.option_names import use_option_style
from recsys.errors import InputError
from recsys.ratings.export import write_predictions

from .charts.recommend import build_lists
from .charts.views import build_frame, build_view
from .computations.recommend import ListQuery, RecommenderSession
from .computations.replay import ReplayResult
from .jobs import Job, describe_error
from .option_labels import format_control_option
from .sources import STREAM_FILE_NAME
from .state import AppState

_Handler = Callable[[Job[Any], Mapping[str, str], bytes], object]
"""Takes a job, the request's parameters and its body. Returns a `Response` or a JSON value."""


def create_router(state: AppState) -> Router:
    """Return the application that serves the component's scripts and the jobs."""

    def create_job_route(path: str, method: str, handler: _Handler) -> Route:
        async def handle_request(request: Request) -> Response:
            job = state.jobs.find_job(request.path_params["job_id"])
            if job is None:
                return PlainTextResponse("This computation has expired.", 404)
            parameters = {**request.query_params, **request.path_params}
            body = await request.body()
            response = await run_in_threadpool(_call_handler, handler, job, parameters, body)
            response.headers["cache-control"] = "no-store"
            return response

        return Route(f"/jobs/{{job_id}}{path}", handle_request, methods=[method])

    def create_script_route(path: Path) -> Route:
        async def send_script(_: Request) -> Response:
            # The system's MIME table may lack JavaScript, and a browser then refuses a module.
            return FileResponse(path, media_type="text/javascript")

        return Route(f"/assets/{path.name}", send_script)

    routes = [
        *map(create_script_route, (Path(__file__).parent / "static").glob("*.js")),
        create_job_route("", "GET", _get_status),
        create_job_route("/start", "POST", lambda job, *_: job.start()),
        create_job_route("/stop", "POST", lambda job, *_: job.stop()),
        create_job_route("/frame", "GET", _get_frame),
        create_job_route("/lists", "GET", _get_lists),
        create_job_route("/ratings", "POST", _store_ratings),
        create_job_route("/ratings/delete", "POST", _delete_ratings),
        create_job_route("/files/{file_name}", "GET", _get_file),
    ]
    return Router(routes)


def _call_handler(
    handler: _Handler, job: Job[Any], parameters: Mapping[str, str], body: bytes
) -> Response:
    try:
        with use_option_style(format_control_option):
            result = handler(job, parameters, body)
        return result if isinstance(result, Response) else JSONResponse(result)
    except Exception as error:
        status_code = 400 if isinstance(error, InputError) else 500
        return PlainTextResponse(describe_error(error), status_code)


def _get_status(job: Job[Any], parameters: Mapping[str, str], _: bytes) -> object:
    status = job.status
    names = "state", "version", "stage", "fraction", "error"
    response = {name: getattr(status, name) for name in names}
    if parameters.get("version") != str(status.version):
        response["view"] = build_view(status)
    return response


def _get_frame(job: Job[Any], parameters: Mapping[str, str], _: bytes) -> object:
    return build_frame(job.status, _parse_count(parameters, "round"), parameters)


def _get_lists(job: Job[Any], parameters: Mapping[str, str], _: bytes) -> object:
    query = ListQuery(
        user=parameters.get("user"),
        genre=parameters.get("genre"),
        search=parameters.get("search", ""),
        similar_to=parameters.get("similar_to"),
        match_count=_parse_count(parameters, "match_count"),
        rated_count=_parse_count(parameters, "rated_count"),
        recommendation_count=_parse_count(parameters, "recommendation_count"),
    )
    return build_lists(_get_recommender_session(job), query)


def _store_ratings(job: Job[Any], _: Mapping[str, str], body: bytes) -> None:
    try:
        changes = [
            ((str(change["user"]), str(change["item"])), _parse_rating(change["rating"]))
            for change in json.loads(body)
        ]
    except (KeyError, TypeError, ValueError):
        raise InputError("expected a JSON list of objects with user, item and rating") from None
    _get_recommender_session(job).store_ratings(changes)


def _delete_ratings(job: Job[Any], *_: object) -> None:
    _get_recommender_session(job).delete_stored_ratings()


def _get_file(job: Job[Any], parameters: Mapping[str, str], _: bytes) -> Response:
    name, result, file = parameters["file_name"], job.status.result, io.BytesIO()
    if name == "model.npz":
        _get_recommender_session(job).save_model(file)
    elif name == "predictions.csv" and isinstance(result, ReplayResult):
        result.write_predictions(file)
    elif name == STREAM_FILE_NAME and hasattr(job.request, "dataset"):
        write_predictions(file, job.request.dataset.unsliced_ratings, {})
    else:
        raise InputError(f"this page has no file {name!r}")
    headers = {"content-disposition": f'attachment; filename="{name}"'}
    return Response(file.getbuffer(), headers=headers, media_type="application/octet-stream")


def _get_recommender_session(job: Job[Any]) -> RecommenderSession:
    if not isinstance(job.status.result, RecommenderSession):
        raise InputError("this computation has no recommender")
    return job.status.result


def _parse_rating(value: Any) -> float | None:
    return None if value is None else float(value)


def _parse_count(parameters: Mapping[str, str], name: str) -> int:
    text = parameters.get(name, "")
    if not (text.isdecimal() and len(text) < 19 and int(text) > 0):
        raise InputError(f"expected {name} to be a positive integer; got {text!r}")
    return int(text)
