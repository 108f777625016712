"""One browser tab's view of the server's state: its jobs, its uploads and its page component."""

import json
import uuid
from collections.abc import Callable

import streamlit as st

from . import widgets
from .jobs import Computation, Job, JobStatus, Result
from .markup import build_caption, build_error, build_heading, build_notice
from .sources import Upload
from .state import AppState

# The first path segment is the token.
_LOADER_SCRIPT = """export default async function (component) {
  const url = `${location.origin}/${location.pathname.split("/")[1]}/recsys/assets/main.js`;
  (await import(url)).updateComponent(component);
}"""
_PROGRESS_DELAY_SECONDS = 0.3
_POLL_SECONDS = 0.1


class Session:
    """Created for each run of the script.

    Attributes:
        messages: The container above the results, for notices, errors and progress.
    """

    def __init__(self, state: AppState) -> None:
        self.state = state
        self.id: str = st.session_state.setdefault("session_id", uuid.uuid4().hex)
        self._heading = st.empty()
        self.messages = st.container(key="messages", gap="xsmall")
        self._mount_component = st.components.v2.component(
            "recsys_page", js=_LOADER_SCRIPT, isolate_styles=False
        )
        self._address_count = 0
        _register_disconnect_handler(lambda: state.jobs.release_session(self.id))

    def show_heading(self, title: str, subtitle: str = "") -> None:
        self._heading.html(build_heading(title, subtitle, level=1))

    def show_notice(self, text: str) -> None:
        self.messages.html(build_notice(text))

    def show_error(self, text: str) -> None:
        self.messages.html(build_error(text))

    def update_address(self) -> None:
        """Write the settings to the browser's address."""
        self._address_count += 1
        data = self._encode_data(settings=widgets.get_settings(), page=st.session_state["page"])
        self._mount_component(key=f"address-{self._address_count}", data=data)

    def show_job(self, kind: str, request: object, computation: Computation[Result]) -> None:
        """Start or join the job for `request`. The browser polls it and draws its results."""
        job = self.state.jobs.acquire_job(self.id, kind, request, computation)
        data = self._encode_data(jobId=job.id, kind=kind)
        self._mount_component(key=f"job-{kind}", data=data, on_expired_change=lambda: None)

    def wait_for_job(
        self, kind: str, request: object, computation: Computation[Result], label: str
    ) -> JobStatus[Result]:
        """Start or join the job for `request`, and show its progress until it ends.

        Streamlit interrupts the wait at each progress update if the user changes a control.
        """
        job: Job[Result] = self.state.jobs.acquire_job(self.id, kind, request, computation)
        if not job.wait_until_done(_PROGRESS_DELAY_SECONDS):
            with self.messages:
                self.update_address()
                progress_bar = st.empty()
            while not job.wait_until_done(_POLL_SECONDS):
                progress_bar.progress(job.status.fraction, label)
            progress_bar.empty()
        return job.status

    def release_job(self, kind: str) -> None:
        self.state.jobs.release_job(self.id, kind)

    def show_uploader(
        self,
        label: str,
        name: str,
        find_error: Callable[[Upload], str | None],
        retry_label: str | None = None,
    ) -> Upload | None:
        """Show a file picker, and return the upload in use, whose id is the setting `name`.

        Args:
            find_error: Returns why an upload cannot be used, or `None`. An unusable upload does
                not replace a usable one.
            retry_label: The label of a button that selects the unusable upload anyway.
        """
        candidate_key, error_key = f"new {name}", f"error in new {name}"
        widget_key = widgets.get_widget_key(name)

        def receive_file() -> None:
            if file := st.session_state[widget_key]:
                st.session_state[candidate_key] = Upload.from_content(file.name, file.getvalue())
                st.session_state.pop(error_key, None)
                widgets.reset_widget(name)

        def select_upload(upload: Upload | None) -> None:
            st.session_state.pop(candidate_key, None)
            widgets.store_setting(name, upload and upload.id, None)
            if upload:
                self.state.add_upload(upload)

        st.file_uploader(label, key=widget_key, on_change=receive_file)
        current = self.state.find_upload(widgets.get_settings().get(name, ""))
        if candidate := st.session_state.get(candidate_key):
            if current and error_key not in st.session_state:
                error = find_error(candidate)
                st.session_state[error_key] = error if error and not find_error(current) else None
            if current and (error := st.session_state[error_key]):
                self.show_error(f"{error}\n\nStill using {current.name}.")
                with self.messages.container(horizontal=True):
                    if retry_label:
                        st.button(retry_label, on_click=select_upload, args=(candidate,))
                    st.button("Dismiss", on_click=select_upload, args=(current,))
            else:
                select_upload(current := candidate)
        if current:
            with st.container(horizontal=True, vertical_alignment="center"):
                st.html(build_caption(f"Using {current.name}"))
                st.button("Remove", f"remove {name}", on_click=select_upload, args=(None,))
        elif name in widgets.get_settings():
            self.show_notice("The uploaded file is no longer in memory. Upload it again.")
        return current

    def _encode_data(self, **data: object) -> bytes:
        # Given a dictionary, Streamlit imports pandas, which would delay the first chart.
        return json.dumps(data | {"sessionId": self.id}).encode()


@st.cache_resource(scope="session", on_release=lambda handler: handler(), show_spinner=False)
def _register_disconnect_handler(_handler: Callable[[], None]) -> Callable[[], None]:
    """Streamlit releases a session's cached resources when its connection closes."""
    return _handler
