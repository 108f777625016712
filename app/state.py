"""The state that one server shares between its browser sessions."""

import threading
from dataclasses import dataclass

from recsys.ratings.options import ReadOptions
from recsys.ratings.table import Ratings

from .jobs import JobRegistry
from .sources import ReadRequest, Upload, create_file_source

_MAX_UPLOAD_COUNT = 6


@dataclass(frozen=True)
class LaunchArguments:
    """The arguments of `recsys app`, which are the sidebar's defaults."""

    file: str | None = None
    options: ReadOptions = ReadOptions()  # noqa: RUF009 (immutable)
    limit: int | None = None


class AppState:
    """Reads the launch file at once, so that a bad one is refused before the server starts.

    Raises:
        InputError: The file cannot be read with the launch options.
    """

    def __init__(self, launch: LaunchArguments) -> None:
        self.launch = launch
        self.jobs = JobRegistry()
        self._uploads: dict[str, Upload] = {}
        self._upload_lock = threading.Lock()
        source = create_file_source(launch.file)
        self._launch_request = ReadRequest.from_options(source, launch.options)
        self._launch_ratings = self._launch_request.read_ratings()

    def read_ratings(self, request: ReadRequest) -> Ratings:
        """Return the ratings of `request`. The launch file, which may be a pipe, is not reread."""
        return self._launch_ratings if request == self._launch_request else request.read_ratings()

    def add_upload(self, upload: Upload) -> None:
        """Keep `upload` in memory, and evict the least recently used one above the limit."""
        with self._upload_lock:
            self._uploads.pop(upload.id, None)
            self._uploads[upload.id] = upload
            if len(self._uploads) > _MAX_UPLOAD_COUNT:
                del self._uploads[next(iter(self._uploads))]

    def find_upload(self, upload_id: str) -> Upload | None:
        """Return the upload with this id, if it is still in memory, and mark it as used."""
        if upload := self._uploads.get(upload_id):
            self.add_upload(upload)
        return upload
