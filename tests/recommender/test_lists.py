"""Top-N lists, filters, explanations and similar items."""

import numpy as np
import pandas as pd
import pytest

from recsys import InputError, Recommender, Rules
from recsys.forecasters.registry import FORECASTERS

USER = "34"
for_each_order = pytest.mark.parametrize("rank_by", ["relevance", "rating"])


def list_items(rows):
    return [row.item for row in rows]


@for_each_order
@pytest.mark.parametrize("name", sorted(set(FORECASTERS) - {"minimax"}))
def test_list_is_sorted_titled_and_has_every_unrated_item(name, rank_by, train_recommender, sample):
    recommender = train_recommender(name, 1500)
    for user in (sample.user_ids[0], "stranger"):
        rows = recommender.recommend(user, 10**12, rank_by=rank_by)
        expected = recommender.get_item_counts().keys() - recommender.get_user_ratings(user).keys()
        assert sorted(list_items(rows)) == sorted(expected)
        assert [row.score for row in rows] == sorted((row.score for row in rows), reverse=True)
        assert all(row.title == sample.titles[row.item] for row in rows)
        assert rows[0][2:5] == pytest.approx(recommender.predict(user, rows[0].item)[:3])
        assert list_items(recommender.recommend(user, 5, rank_by=rank_by)) == list_items(rows[:5])


def test_rating_order_subtracts_standard_error(train_recommender):
    recommender = train_recommender()
    recommender.learn("fan", "lucky", 5)
    rows = recommender.recommend(USER, 500, rank_by="rating")
    assert [row.score for row in rows] == pytest.approx(
        [row.rating - 1 / np.sqrt(row.support) for row in rows]
    )
    assert "lucky" in list_items(rows[10:])


@for_each_order
def test_filters_apply_before_the_cut(rank_by, train_recommender, sample):
    recommender = train_recommender()

    def recommend(n=5, **filters):
        return list_items(recommender.recommend(USER, n, rank_by=rank_by, **filters))

    ranking, genres = recommend(500), recommender.list_genres()
    assert recommend(exclude=ranking[:3]) == recommend(8, candidates=ranking[3:])[:5]
    assert len(recommend(exclude=ranking[:100])) == 5
    assert set(recommend(candidates=[*map(int, ranking[-5:]), "unknown"])) == set(ranking[-5:])
    assert recommend(candidates=ranking[-1]) == ranking[-1:]
    assert recommend(candidates=[]) == recommend(candidates=ranking[0], exclude=ranking) == []
    assert [genres[0] in sample.genres[i] for i in recommend(genres=genres[0].upper())] == [
        True
    ] * 5
    assert set(recommend(500, genres=genres[:2])) == {
        item for item in ranking if set(sample.genres[item]) & set(genres[:2])
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": -1}, "n must be"),
        ({"n": 2.5}, "n must be"),
        ({"rank_by": "best"}, "rank_by= must be"),
        ({"genres": "Horor"}, "genres='Horor'.*genres are: "),
        ({"exclude": [None]}, "an id must be"),
    ],
)
def test_invalid_argument_is_named(arguments, message, train_recommender):
    with pytest.raises(InputError, match=message):
        train_recommender("mean", 100).recommend(USER, **arguments)


@for_each_order
def test_shared_title_is_listed_once_and_not_after_rating(rank_by, train_recommender):
    recommender = train_recommender()
    first, second, third = list_items(recommender.recommend(USER, 3, rank_by=rank_by))
    recommender.add_items([first, second], titles=["Twin (1999)", "twin (1999)"])
    items = list_items(recommender.recommend(USER, 3, rank_by=rank_by))
    assert (len(items), len({first, second} & set(items)), third in items) == (3, 1, True)
    assert second not in list_items(recommender.similar_items(first, 500))
    assert len({first, second} & set(list_items(recommender.similar_items(third, 500)))) <= 1
    recommender.learn(USER, second, 3)
    assert first not in list_items(recommender.recommend(USER, 500, rank_by=rank_by))


@for_each_order
def test_added_item_can_be_listed_before_any_event(rank_by, train_recommender, reload_recommender):
    recommender = train_recommender()
    recommender.add_items([901, 902], {901: "New"}, ["Opera|Mime", ["Mime"]])
    recommender = reload_recommender(recommender)
    (row,) = recommender.recommend(USER, genres="opera", rank_by=rank_by)
    assert (row.item, row.title, row.support) == ("901", "New", 0)
    assert np.isfinite([row.rating, row.score]).all()
    assert recommender.genres["902"] == ("Mime",)
    assert recommender.similar_items(901) == recommender.explain_recommendation(USER, 901) == []


@for_each_order
def test_recommend_many_equals_recommend(rank_by, train_recommender, sample):
    recommender, users = train_recommender(), [USER, "stranger", 120, USER]
    keywords = {"rank_by": rank_by, "exclude": sample.item_ids[:20]}
    expected = [
        (str(user), rank, *row)
        for user in users
        for rank, row in enumerate(recommender.recommend(user, 3, **keywords), start=1)
    ]
    table = recommender.recommend_many(iter(users), 3, **keywords)
    pd.testing.assert_frame_equal(table, pd.DataFrame(expected, columns=table.columns))
    for user in ("196", 196):
        assert recommender.recommend_many(user, 2, **keywords).user.tolist() == ["196"] * 2
    assert list(recommender.recommend_many([], **keywords)) == list(table)


@for_each_order
def test_list_may_be_empty(rank_by):
    recommender = Recommender()
    assert recommender.recommend("a", rank_by=rank_by) == recommender.similar_items("x") == []
    recommender.learn("a", "x", 3)
    assert recommender.recommend("a", rank_by=rank_by) == recommender.similar_items("x") == []
    assert recommender.recommend("b", 0, rank_by=rank_by) == []


def test_binary_game_lists_predictions_on_unit_scale(sample):
    recommender = Recommender("biases", scale=(1, 5), rules=Rules(binary=True))
    recommender.learn_many(sample[:1000])
    assert {abs(row.rating) <= 1 for row in recommender.recommend(USER)} == {True}


def test_score_items_agrees_with_recommend(train_recommender):
    recommender = train_recommender()
    rows = recommender.recommend(USER, 4)
    scores = recommender.score_items(USER, [*list_items(rows), "unknown"])
    expected = [*(row.score for row in rows), -np.inf]
    # A list's score is capped by the scores above it.
    assert np.minimum.accumulate(scores).tolist() == pytest.approx(expected, rel=1e-4)


def test_explanation_names_the_item_of_the_same_audience():
    recommender, generator = Recommender(scale=(1, 5)), np.random.default_rng(0)
    for user in range(200):
        for index in generator.permutation(8)[:5]:
            recommender.learn(user, f"{'ab'[user % 2]}{index}", 5)
    recommender.add_items(["a0"], ["First"])
    recommender.learn("ada", "a0", 4.5)
    recommender.learn_interaction("ada", "b0")
    assert recommender.explain_recommendation("ada", "a1")[0][:3] == ("a0", "First", 4.5)
    assert recommender.explain_recommendation("ada", "b1")[0][:3] == ("b0", None, None)
    assert recommender.explain_recommendation("stranger", "a1") == []
    assert recommender.explain_recommendation("ada", "unknown") == []


def test_similar_items_share_planted_genres(train_recommender, sample):
    recommender = train_recommender(row_count=None)
    is_same_genre = [
        sample.genres[other.item] == sample.genres[item]
        for item in sample.item_ids[:40]
        for other in recommender.similar_items(item, 5)
    ]
    assert len(is_same_genre) == 200
    assert np.mean(is_same_genre) > 0.6  # Chance is a quarter.
