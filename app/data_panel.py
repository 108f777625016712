"""The sidebar's choice of ratings, which the pages share."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from recsys._utils.progress import ProgressCallback
from recsys.errors import InputError, RecsysError
from recsys.io import movielens
from recsys.ratings.options import DateOrder, LayoutName, OrderName, ReadOptions
from recsys.ratings.table import Ratings

from . import sources, widgets
from .jobs import JobStatus
from .markup import build_caption
from .option_labels import get_option_label
from .session import Session
from .sources import Dataset, ReadRequest, Source, Upload

SLICE_SETTINGS = ("top_users", "top_items", "limit")

_SOURCE_LABELS = {
    "sample": "Sample (synthetic)",
    "stream": "Synthetic stream",
    "upload": "Upload a file",
    "edition": "MovieLens edition",
}
# Each text option's placeholder and help.
_TEXT_OPTIONS = {
    "scale": ("detected", "The lowest and highest rating, as in 1:5."),
    "columns": ("detected", "user,item,rating,time: by name, or by position from 1."),
    "missing": ("none", "Rating values that mean “not rated”, separated by commas."),
    "encoding": ("detected", "The text encoding, such as cp1250."),
    "user": ("none", "The id of the only user, for a file without a user column."),
}
_CHOICE_OPTIONS = {
    "order": get_args(OrderName),
    "dates": ("", *get_args(DateOrder)),
    "layout": ("", *get_args(LayoutName)),
}


def load_dataset(
    session: Session, *, is_sliceable: bool = True, container: DeltaGenerator = st.sidebar
) -> Dataset | None:
    """Show the data controls in `container`, and read what they select.

    Returns:
        The data set, or `None` if there is none, in which case the page shows why.
    """
    try:
        dataset = _DataPanel(session, container).load_dataset(is_sliceable)
    except RecsysError as error:
        session.show_error(str(error))
        return None
    if dataset:
        for notice in dataset.ratings.notices:
            session.show_notice(notice)
        if roles := dataset.ratings.source.assumed_roles:
            session.messages.html(build_caption(f"Columns assumed: {roles}"))
    return dataset


class _DataPanel:
    def __init__(self, session: Session, container: DeltaGenerator) -> None:
        self._session = session
        self._launch = session.state.launch
        self._launch_source = sources.create_file_source(self._launch.file)
        with container:
            st.header("Data", anchor=False)
            self._source_container = st.container()
            self._options_container = st.expander("Slice and reading")
            self._footer_container = st.container()

    def load_dataset(self, is_sliceable: bool) -> Dataset | None:
        with self._options_container:
            top_users, top_items, limit = self._show_slice() if is_sliceable else (None,) * 3
            default_seed = self._launch.options.seed
            help_text = "Of playouts, shuffles, splits and synthetic streams."
            seed = widgets.show_number_input("Seed", "seed", default_seed, 0, help=help_text)
            self._seed = seed or 0
        with self._source_container:
            source = self._show_source()
        if source is None:
            return None
        if not source.is_generated:
            with self._options_container:
                self._show_read_options(source)
        options = self._build_read_options(source)
        unsliced_ratings = _get_result(self._read_source("read", source, options))
        if top_users or top_items:
            user_count, item_count = unsliced_ratings.shape
            options = replace(options, top=(top_users or user_count, top_items or item_count))
        status = self._session.wait_for_job(
            "slice",
            ("slice", source, options),
            lambda _: [sources.slice_ratings(source, options, unsliced_ratings)],
            "Slicing",
        )
        return Dataset(source, options, limit, _get_result(status), unsliced_ratings)

    def _show_slice(self) -> list[int | None]:
        defaults = (*(self._launch.options.top or (None, None)), self._launch.limit)
        labels = "Top users", "Top items", get_option_label("limit")
        containers = *st.columns(2), st.container()
        counts = []
        for container, label, name, default in zip(
            containers, labels, SLICE_SETTINGS, defaults, strict=True
        ):
            with container:
                default = default and min(default, widgets.MAX_INTEGER)
                counts.append(widgets.show_number_input(label, name, default, 1, placeholder="all"))
        if any(counts):
            # Outside the expander, because the slice also applies to other pages and files.
            self._footer_container.button(
                "Sliced: use all ratings",
                icon=":material/crop_free:",
                size="small",
                on_click=widgets.update_settings,
                args=(dict.fromkeys(SLICE_SETTINGS, ""),),
            )
        return counts

    def _show_source(self) -> Source | None:
        file = self._launch.file
        labels = ({"file": Path(file).name or file} if file else {}) | _SOURCE_LABELS
        kind = widgets.show_select(
            "Ratings",
            "source",
            labels,
            next(iter(labels)),
            format_func=labels.__getitem__,
            label_visibility="collapsed",
        )
        if kind == "stream":
            name = widgets.show_select("Stream", "stream", sources.STREAMS, "low rank")
            return sources.create_stream_source(name, self._seed)
        if kind == "edition":
            name = widgets.show_select("Edition", "edition", movielens.EDITIONS, "ml-100k")
            return sources.create_edition_source(name) if self._offer_download(name) else None
        if kind == "upload":
            return self._show_upload()
        return sources.create_file_source(file if kind == "file" else None)

    def _show_upload(self) -> Source | None:
        def find_error(upload: Upload) -> str | None:
            source = sources.create_upload_source(upload)
            try:
                options = self._build_read_options(source)
            except InputError as error:
                return str(error)
            return self._read_source("check upload", source, options).error

        upload = self._session.show_uploader(
            "Ratings file", "upload", find_error, "Set the new file's reading options"
        )
        if upload is None:
            self._session.show_notice(
                "Choose a file in the sidebar: a MovieLens zip, or a table of users, items and "
                "ratings (CSV or other text, gzip, Parquet, xlsx)."
            )
        return sources.create_upload_source(upload) if upload else None

    def _offer_download(self, name: str) -> bool:
        """Return whether the edition is on this machine. If it is not, offer to download it."""
        session, edition = self._session, movielens.EDITIONS[name]
        if edition.path.is_file():
            return True
        session.show_notice(
            f"{name} ({edition.description}) is not on this machine yet.\n\n{movielens.TERMS}"
        )

        def select_download(selected_name: str | None) -> None:
            st.session_state["download"] = selected_name
            session.release_job("download")

        def download_edition(progress: ProgressCallback) -> Iterator[Path]:
            yield movielens.fetch_edition(name, progress)

        if st.session_state.get("download") == name:
            stop_button = session.messages.empty()
            stop_button.button("Stop the download", on_click=select_download, args=(None,))
            request = "download", name
            status = session.wait_for_job("download", request, download_edition, "Downloading")
            stop_button.empty()
            select_download(None)
            if status.error is None:
                st.rerun()
            session.show_error(status.error)
        session.messages.button(
            "Download from GroupLens",
            icon=":material/download:",
            type="primary",
            on_click=select_download,
            args=(name,),
        )
        return False

    def _get_default_texts(self, source: Source) -> dict[str, str]:
        """Return the default of each reading option. Launch options apply to the launch file."""
        options = self._launch.options if source.id == self._launch_source.id else ReadOptions()
        names = *_TEXT_OPTIONS, *_CHOICE_OPTIONS, "implicit"
        texts = {name: widgets.format_setting(getattr(options, name)) for name in names}
        if scale := options.scale:
            texts["scale"] = f"{scale.low:.15g}:{scale.high:.15g}"
        return texts

    def _get_setting_name(self, source: Source, option: str) -> str:
        """Qualify `option` by its source, without putting a path in the address."""
        return f"{'file' if source.id.startswith('file:') else source.id}.{option}"

    def _show_read_options(self, source: Source) -> None:
        defaults = self._get_default_texts(source)
        st.caption("These apply to this file only.")
        for option, default in defaults.items():
            label, name = get_option_label(option), self._get_setting_name(source, option)
            if option in _TEXT_OPTIONS:
                placeholder, help_text = _TEXT_OPTIONS[option]
                widgets.show_text_input(
                    label, name, default, placeholder=placeholder, help=help_text
                )
            elif option in _CHOICE_OPTIONS:
                choices = _CHOICE_OPTIONS[option]
                widgets.show_select(
                    label, name, choices, default, format_func=lambda text: text or "detected"
                )
            else:
                help_text = "Read rows as events without ratings: clicks, plays, purchases."
                widgets.show_toggle(label, name, default == "true", help=help_text)

    def _build_read_options(self, source: Source) -> ReadOptions:
        """Return the options of `source`. Those that the user has not edited keep their value."""
        options = self._launch.options if source.id == self._launch_source.id else ReadOptions()
        changes: dict[str, Any] = {}
        for option in self._get_default_texts(source):
            text = widgets.get_settings().get(self._get_setting_name(source, option))
            if text is None:
                continue
            if option == "missing":
                changes[option] = text.split(",") if text else ()
            else:
                changes[option] = text == "true" if option == "implicit" else text or None
        return replace(options, **changes, top=None, seed=self._seed)

    def _read_source(self, kind: str, source: Source, options: ReadOptions) -> JobStatus[Ratings]:
        request, state = ReadRequest.from_options(source, options), self._session.state
        return self._session.wait_for_job(
            kind, request, lambda _: [state.read_ratings(request)], "Reading the ratings"
        )


def _get_result(status: JobStatus[Ratings]) -> Ratings:
    if status.result is None:
        raise RecsysError(status.error)
    return status.result
