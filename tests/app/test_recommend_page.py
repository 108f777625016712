import io
import os

import numpy as np
import pytest
from recsys.app.charts.recommend import build_lists
from recsys.app.computations.recommend import ListQuery, infer_levels
from recsys.app.computations.title_search import TitleIndex

from recsys import Recommender
from recsys.errors import InputError
from recsys.ratings.scale import Scale
from recsys.ratings.table import Ratings

SMALL = {"limit": 2000, "recommender": "biases"}
# In order of decreasing popularity.
TITLES = [
    "It Happened One Night (1934)",
    "Wall Street (1987)",
    "Napoleon Dynamite (2004)",
    "Matrix Reloaded, The (2003)",
    "Little Women (1994)",
    "WALL·E (2008)",
    "Léon: The Professional (a.k.a. The Professional) (Léon) (1994)",
    "Ocean's Eleven (2001)",
    "It (2017)",
    "Matrix, The (1999)",
    "Amazing Spider-Man, The (2012)",
    "M*A*S*H (1970)",
    "Brødre (2004)",
    "七人の侍 (1954)",
]


@pytest.mark.parametrize(
    ("query", "expected_start"),
    [
        ("wall-e", "WALL·E"),
        ("walle", "WALL·E"),
        ("leon", "Léon"),
        ("oceans eleven", "Ocean's"),
        ("ELEVEN  ocean’s (", "Ocean's"),
        ("It", "It (2017)"),
        ("the matrix", "Matrix, The"),
        ("matrix", "Matrix, The"),
        ("spiderman", "Amazing"),
        ("mash", "M*A*S*H"),
        ("*", "M*A*S*H"),
        ("brodre", "Brødre"),
        ("の侍", "七人"),
        ("item 4", "Little Women"),
        ("", "It Happened"),
    ],
)
def test_search_puts_the_intended_title_first(query, expected_start):
    titles = {f"item {index}": title for index, title in enumerate(TITLES)}
    assert titles[TitleIndex(titles).search_items(query)[0]].startswith(expected_start)


@pytest.mark.parametrize(
    ("values", "scale", "expected"),
    [
        ([1, 4], (1, 5), [1, 2, 3, 4, 5]),
        ([0.5, 4, np.nan], (0.5, 5), [step / 2 for step in range(1, 11)]),
        ([0, 7], (0, 10), list(range(11))),
        ([0.1, 0.2, 0.4], (0.1, 0.4), pytest.approx([0.1, 0.2, 0.3, 0.4])),
        ([-9.87, 1.03, 4.5], (-10, 10), []),
        ([3, 99], (0, 100), []),
    ],
)
def test_levels_are_every_step_of_the_scale(values, scale, expected):
    indices = np.zeros(len(values), np.int32)
    ratings = Ratings(
        indices,
        indices,
        np.array(values, float),
        user_ids=["a"],
        item_ids=["x"],
        scale=Scale(*scale),
    )
    assert infer_levels(ratings) == expected


def list_titles(tab, **query):
    return build_lists(tab.result, ListQuery(**query))


def test_lists_are_the_recommenders_with_genre_filter_reasons_and_similar_titles(open_tab):
    tab = open_tab("recommend", limit=8000)
    recommender, user = tab.result.recommender, tab.result.active_users[0]
    genre = recommender.list_genres()[0]
    lists = list_titles(tab, user=user, genre=genre, similar_to="7")
    entries = lists["recommendations"]["entries"]
    expected = recommender.recommend(user, genres=genre)
    assert [entry["item"] for entry in entries] == [row.item for row in expected]
    reason = recommender.explain_recommendation(user, expected[0].item)[0].title
    assert entries[0]["detail"].startswith(f"Because of {reason}")
    assert [entry["item"] for entry in lists["matches"]["entries"]] == [
        row.item for row in recommender.similar_items("7", 7)
    ]
    rated = list_titles(tab, user=user, rated_count=10**6)["rated"]
    assert len(rated["entries"]) == len(recommender.get_user_ratings(user)) > 5


def test_ratings_survive_a_restart_and_a_change_of_forecaster_or_slice(open_tab, data_directory):
    tab = open_tab("recommend", **SMALL)
    items = [entry["item"] for entry in list_titles(tab, match_count=200)["matches"]["entries"]]
    changes = [(("guest 1", items[0]), 2), (("guest 1", items[-1]), 5), (("guest 1", items[0]), 4)]
    for _ in range(2):  # A request that is sent again changes nothing.
        tab.result.store_ratings(changes)
        assert list_titles(tab)["ratings"] == {items[-1]: 5, items[0]: 4}
        assert len(tab.result.recommender) == 2002
    other_tab = open_tab("recommend", recommender="mean", top_users=5, top_items=5)
    rated = list_titles(other_tab)["rated"]["entries"]
    assert [entry["title"] for entry in rated] == [
        tab.result.get_title(item) for item in (items[0], items[-1])
    ]
    assert list_titles(open_tab("recommend", **SMALL, source="stream"))["ratings"] == {}
    if os.name == "posix":
        [file] = data_directory.iterdir()
        assert [path.stat().st_mode & 0o777 for path in (data_directory, file)] == [0o700, 0o600]


def test_deleting_stored_ratings_erases_them_and_restores_the_files_ratings(open_tab):
    tab, other_tab = open_tab("recommend", **SMALL), open_tab("recommend", limit=2000)
    session, user = tab.result, tab.result.active_users[0]
    original = session.get_user_ratings(user)
    first, second, *_ = original
    changes = [((user, first), None), ((user, second), 1.5), (("a private name", first), 3)]
    session.store_ratings(changes)
    ratings = list_titles(other_tab, user=user)["ratings"]
    assert (first not in ratings, ratings[second]) == (True, 1.5)

    session.delete_stored_ratings()
    assert list_titles(other_tab, user=user)["ratings"] == original
    assert not other_tab.result.recommender.knows_user("a private name")
    assert b"a private name" not in session.store.path.read_bytes()


def test_an_off_scale_rating_is_refused_and_a_stored_one_is_kept_but_reported(open_tab):
    tab = open_tab("recommend", **SMALL)
    for rating in (6, float("nan")):
        with pytest.raises(InputError, match="from 1 to 5"):
            tab.result.store_ratings([(("guest 1", "1"), 3), (("guest 1", "2"), rating)])
    assert list_titles(tab)["storedCount"] == 0
    wide_tab = open_tab("recommend", **SMALL, **{"sample.scale": "0:10"})
    wide_tab.result.store_ratings([(("guest 1", "1"), 9)])
    assert "outside the scale" in list_titles(tab)["notice"]
    assert list_titles(wide_tab)["ratings"] == {"1": 9}


def test_a_loaded_model_opens_on_its_guest_and_outlasts_a_bad_upload(open_tab):
    tab, file = open_tab("recommend", **SMALL), io.BytesIO()
    tab.result.store_ratings([(("guest 1", "1"), 5), (("guest 2", "3"), 1)])
    tab.result.save_model(file)
    assert Recommender.load(io.BytesIO(file.getvalue())).get_user_ratings("guest 1") == {"1": 5}
    tab.result.delete_stored_ratings()

    tab.upload_file("model.npz", file.getvalue()).upload_file("notes.txt", b"hello")
    assert "notes.txt" in tab.messages.get_texts("error")[0]
    lists = list_titles(tab)
    assert (lists["user"], lists["ratings"]) == ("guest 2", {"3": 1})
    assert (lists["guests"], lists["nextGuest"]) == (["guest 1", "guest 2"], "guest 3")


def test_events_without_ratings_can_be_liked_but_not_replayed(open_tab, create_state, tmp_path):
    (tmp_path / "clicks.csv").write_text("user,item\na,x\na,y\nb,x\nb,y\nc,z\n")
    state = create_state(tmp_path / "clicks.csv", implicit=True)
    assert "only the Recommend page" in open_tab("replay", state).messages.get_texts("error")[0]
    tab = open_tab("recommend", state)
    tab.result.store_ratings([(("guest 1", "x"), *tab.result.levels)])
    [first, _] = list_titles(tab)["recommendations"]["entries"]
    assert first == {"item": "y", "title": "y", "detail": "Because of x"}
    assert tab.result.recommender.count_ratings() == 0
