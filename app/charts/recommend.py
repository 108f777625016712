"""The Recommend page: the model's description, and the lists that `static/recommend.js` shows."""

from collections.abc import Container

from recsys.ratings.ids import normalize_id
from recsys.recommender import Recommendation

from ..computations.recommend import ListQuery, RecommenderSession, choose_next_guest
from .blocks import Json, format_prediction, format_rating

_STAR_LEVELS = [1, 2, 3, 4, 5], [0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, 4.5, 5]
_REASON_COUNT = 2


def build_view(session: RecommenderSession, is_running: bool) -> Json:
    recommender, scale = session.recommender, session.recommender.scale
    levels = [
        {
            "value": level,
            "label": "Like" if session.is_implicit else format_rating(level),
            "name": "like"
            if session.is_implicit
            else f"{format_rating(level)} of {format_rating(scale.high)}",
        }
        for level in session.levels
    ]
    description = f"The ranking model orders the list; it was {session.origin}."
    if not session.is_implicit:
        description += f" Predicted ratings: {recommender.forecaster.method}."
    model = {
        "datasetId": session.store.dataset_id,
        "description": f"{description} Ratings given here are stored in {session.store.path}.",
        "scale": [scale.low, scale.high],
        "levels": levels,
        "usesStars": session.levels in _STAR_LEVELS,
        "genres": recommender.list_genres(),
        "activeUsers": session.active_users,
    }
    return {"recommender": model}


def build_lists(session: RecommenderSession, query: ListQuery) -> Json:
    """Return the three lists of titles, with the user's ratings and the known guests."""
    with session.lock_model():
        guests = session.list_guests()
        user = normalize_id(query.user) if query.user else (guests or ["guest 1"])[-1]
        ratings = session.get_user_ratings(user)
        notice = None
        if count := session.count_off_scale_ratings():
            scale = session.recommender.scale
            notice = f"Stored ratings outside the scale {scale} are kept but not used: {count:,}."
        return {
            "user": user,
            "guests": sorted({*guests}, key=lambda guest: (len(guest), guest)),
            "nextGuest": choose_next_guest([*guests, user]),
            "ratings": ratings,
            "storedCount": session.stored_count,
            "notice": notice,
            "matches": _build_match_list(session, query, ratings),
            "recommendations": _build_recommendation_list(session, query, user),
            "rated": _build_list(
                session,
                list(reversed(ratings)),
                query.rated_count,
                "latest first" if ratings else "Nothing is rated yet.",
            ),
        }


def _build_list(session: RecommenderSession, items: list[str], count: int, note: str) -> Json:
    """Return the first `count` of `items`."""
    entries = [
        {"item": item, "title": session.get_title(item), "detail": _describe_item(session, item)}
        for item in items[:count]
    ]
    summary = f"{len(entries):,} of {len(items):,}, {note}." if items else note
    return {"entries": entries, "summary": summary, "hasMore": len(items) > count}


def _describe_item(session: RecommenderSession, item: str) -> str:
    count = session.item_counts.get(item, 0)
    count_text = f"{count:,} {'event' if session.is_implicit else 'rating'}{'s' * (count != 1)}"
    genres = ", ".join(session.recommender.genres.get(item, ()))
    return f"{count_text} · {genres}" if genres else count_text


def _build_match_list(
    session: RecommenderSession, query: ListQuery, rated_items: Container[str]
) -> Json:
    if query.similar_to is None:
        items = session.title_index.search_items(query.search)
        note = "best match first"
        if not query.search.strip():
            items, note = [item for item in items if item not in rated_items], "most popular first"
        return _build_list(
            session, items, query.match_count, note if items else "No title to show."
        )
    similar_items = session.recommender.similar_items(query.similar_to, query.match_count + 1)
    title_list = _build_list(session, [row.item for row in similar_items], query.match_count, "")
    prefix = "Similar to" if similar_items else "No title is similar to"
    return title_list | {"summary": f"{prefix} {session.get_title(query.similar_to)}."}


def _build_recommendation_list(session: RecommenderSession, query: ListQuery, user: str) -> Json:
    recommender, count = session.recommender, query.recommendation_count
    rows = recommender.recommend(user, count + 1, genres=query.genre)
    entries = [
        {
            "item": row.item,
            "title": session.get_title(row.item),
            "detail": _explain_recommendation(session, user, row.item),
        }
        | _describe_prediction(session, row)
        for row in rows[:count]
    ]
    summary = "What this user is likely to pick next and like."
    if not rows:
        summary = "No unrated title is left."
    elif not recommender.knows_user(user):
        summary = "Rate a few titles to make this list personal."
    return {"entries": entries, "summary": summary, "hasMore": len(rows) > count}


def _explain_recommendation(session: RecommenderSession, user: str, item: str) -> str:
    contributions = session.recommender.explain_recommendation(user, item, _REASON_COUNT)
    if not contributions:
        return f"By popularity: {_describe_item(session, item)}"
    return f"Because of {' and '.join(session.get_title(each.item) for each in contributions)}"


def _describe_prediction(session: RecommenderSession, row: Recommendation) -> Json:
    if session.is_implicit:
        return {}
    scale, interval = session.recommender.scale, ""
    if row.low is not None and row.high is not None:
        ends = (format_prediction(end, scale) for end in (row.low, row.high))
        interval = f"90% interval: {' to '.join(ends)}"
    return {"prediction": f"predicted {format_prediction(row.rating, scale)}", "interval": interval}
