"""Random sequences of operations, checked against a plain dictionary of ratings."""

import io
import itertools
import pickle
import sys
from collections import Counter
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from recsys import Options, Recommender, Rules
from recsys.forecasters.registry import FORECASTERS, make_forecaster
from recsys.persistence import load_model
from recsys.ratings.scale import Scale
from recsys.ratings.table import Ratings

USER_IDS = [f"user-{name}" for name in "abcd"]
ITEM_IDS = [f"item-{name}" for name in "wxyz"]
USERS, ITEMS = st.sampled_from(USER_IDS), st.sampled_from(ITEM_IDS)
EVENTS = st.tuples(USERS, ITEMS, st.sampled_from([1.0, 2.0, 3.5, 5.0, None]))
INTERRUPTED_PACKAGES = ("recsys.recommender", "recsys.forecasters", "recsys.ranking")

CASES = {name: {"forecaster": name} for name in FORECASTERS} | {
    "minimax": {
        "forecaster": "minimax",
        "rules": Rules(binary=True, box=True, offset="none"),
        "options": Options(playouts=1),
    },
    "r2 with playouts": {"forecaster": "r2", "options": Options(oracle="native", playouts=1)},
}


@contextmanager
def interrupt_after(line_count):
    """Raise KeyboardInterrupt before a line of the model's code, and swallow it."""

    def trace_line(frame, event, argument):
        nonlocal line_count
        line_count -= event == "line"
        if line_count < 0:
            raise KeyboardInterrupt
        return trace_line

    def trace_call(frame, event, argument):
        module = frame.f_globals.get("__name__", "")
        # A tracer can raise just before a `with` block's exit, where a real interrupt cannot.
        is_traced = module.startswith(INTERRUPTED_PACKAGES) and not module.endswith("locking")
        return trace_line if is_traced else None

    previous_tracer = sys.gettrace()
    sys.settrace(trace_call)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        sys.settrace(previous_tracer)


def build_ratings(events):
    return Ratings(
        np.array([USER_IDS.index(event[0]) for event in events], np.int32),
        np.array([ITEM_IDS.index(event[1]) for event in events], np.int32),
        np.array([event[2] for event in events], float),
        user_ids=USER_IDS,
        item_ids=ITEM_IDS,
        scale=Scale(1, 5),
    )


def list_events(recommender):
    ratings = recommender.ratings
    return [
        (ratings.user_ids[user], ratings.item_ids[item], None if np.isnan(value) else value)
        for user, item, value in zip(ratings.users, ratings.items, ratings.values, strict=True)
    ]


def apply_events(expected, events):
    """Return a dictionary in learning order, keyed by pair for ratings and uniquely otherwise."""
    expected = dict(expected)
    for user, item, rating in events:
        key = object() if rating is None else (user, item)
        expected.pop(key, None)
        expected[key] = (user, item, rating)
    return expected


class RecommenderMachine(RuleBasedStateMachine):
    def __init__(self, arguments):
        super().__init__()
        self.recommender = Recommender(**arguments)
        self.expected, self.catalog = {}, set()

    def record_events(self, events):
        self.expected = apply_events(self.expected, events)
        self.catalog |= {item for _, item, _ in events}

    def record_removal(self, *prefix):
        previous_count = len(self.expected)
        self.expected = {
            key: event for key, event in self.expected.items() if event[: len(prefix)] != prefix
        }
        return previous_count - len(self.expected)

    def learn_event(self, user, item, rating):
        if rating is None:
            self.recommender.learn_interaction(user, item)
        else:
            self.recommender.learn(user, item, rating)

    def answer_queries(self):
        return [
            (self.recommender.predict(user, item), self.recommender.recommend(user, 1))
            for user, item in zip(USER_IDS[:2], ITEM_IDS, strict=False)
        ]

    @initialize(events=st.lists(EVENTS, min_size=3, max_size=6))
    def learn_initial_events(self, events):
        self.learn_many(events)

    @rule(event=EVENTS)
    def learn(self, event):
        self.learn_event(*event)
        self.record_events([event])

    @rule(events=st.lists(EVENTS, max_size=6))
    def learn_many(self, events):
        predictions = self.recommender.learn_many(build_ratings(events))
        assert np.isnan(predictions).tolist() == [rating is None for _, _, rating in events]
        self.record_events(events)

    @precondition(lambda self: self.expected)
    @rule(index=st.integers(0, 20), rating=st.sampled_from([1.0, 4.0]))
    def correct_rating(self, index, rating):
        user, item, _ = list(self.expected.values())[index % len(self.expected)]
        self.learn((user, item, rating))

    @rule(events=st.lists(EVENTS, min_size=1, max_size=5), seed=st.integers(0, 10**6))
    def interrupt_learning(self, events, seed):
        line_count = np.random.default_rng(seed).integers(120 * len(events) ** 1.2)
        self.learn_with_interrupt(events, line_count)

    def learn_with_interrupt(self, events, line_count):
        """Return whether all of `events` were learned."""
        with interrupt_after(line_count):
            if len(events) == 1:
                self.learn_event(*events[0])
            else:
                self.recommender.learn_many(build_ratings(events))
        actual = list_events(self.recommender)
        prefixes = [events[:length] for length in range(len(events) + 1)]
        matches = [p for p in prefixes if list(apply_events(self.expected, p).values()) == actual]
        assert matches, "the learned events are not a prefix of the batch"
        self.record_events(matches[0])
        return matches[0] == events

    @rule(user=USERS, item=ITEMS)
    def remove_rating(self, user, item):
        assert self.recommender.remove_rating(user, item) == bool(self.record_removal(user, item))

    @rule(user=USERS)
    def remove_user(self, user):
        assert self.recommender.remove_user(user) == self.record_removal(user)

    @rule(item=ITEMS)
    def add_item(self, item):
        self.recommender.add_items([item])
        self.catalog.add(item)

    @rule(use_pickle=st.booleans())
    def save_and_load(self, use_pickle):
        answers, file = self.answer_queries(), io.BytesIO()
        if use_pickle:
            pickle.dump(self.recommender, file)
            self.recommender = pickle.loads(file.getvalue())
        else:
            self.recommender.save(file)
            self.recommender = Recommender.load(file)
        assert self.answer_queries() == answers
        saved_users = {user for user in USER_IDS if user.encode() in file.getvalue()}
        assert saved_users == {user for user, _, _ in self.expected.values()}

    @invariant()
    def check_events(self):
        events = list(self.expected.values())
        assert list_events(self.recommender) == events
        assert len(self.recommender) == len(events)
        assert self.recommender.get_user_counts() == Counter(user for user, _, _ in events)
        supports = Counter(item for _, item, _ in events)
        assert self.recommender.get_item_counts() == {item: supports[item] for item in self.catalog}
        for user in USER_IDS:
            assert self.recommender.knows_user(user) == any(event[0] == user for event in events)

    # Not an invariant, so that several updates can occur before a retraining.
    @rule(user=USERS)
    def check_learners(self, user):
        events = list(self.expected.values())
        rows = self.recommender.recommend(user)
        own_items = {item for other_user, item, _ in events if other_user == user}
        assert sorted(row.item for row in rows) == sorted(self.catalog - own_items)
        file = io.BytesIO()
        self.recommender.save(file)
        model = load_model(file)
        ratings = [rating for _, _, rating in events if rating is not None]
        if ratings and not model.game.binary:
            assert all(min(ratings) <= row.rating <= max(ratings) for row in rows)
        (label, forecaster), cells = *model.forecasters.items(), ([0, 1, 2, 0], [0, 1, 0, 3])
        if not forecaster.get_capabilities(model.options).supports_removal:
            fresh = make_forecaster(label, model.game, model.options)
            fresh.observe(model.game.transform_ratings(model.history.select_rated()))
            assert forecaster.rounds == len(ratings)
            np.testing.assert_allclose(forecaster.predict(*cells), fresh.predict(*cells), atol=1e-6)

    def teardown(self):
        if sys.exception() is None:
            self.check_learners(USER_IDS[0])


@pytest.mark.parametrize("case", CASES)
def test_random_operations_match_dictionary(case):
    arguments = CASES[case]
    warm_machine = RecommenderMachine(arguments)  # Kernels must not compile under the tracer.
    warm_machine.learn_many([("user-a", "item-x", 1.0), ("user-a", "item-x", 2.0)])
    warm_machine.correct_rating(0, 4.0)
    warm_machine.learn(("user-b", "item-x", 1.0))
    example_count = 3 if "options" in arguments else 15 if case in ("kalman", "biases") else 4
    run_state_machine_as_test(
        lambda: RecommenderMachine(arguments),
        settings=settings(max_examples=example_count, stateful_step_count=20),
    )


@pytest.mark.parametrize(
    "events",
    [
        [("user-b", "item-y", 5.0)],
        [("user-a", "item-x", 5.0)],
        [("user-b", "item-y", 5.0), ("user-c", "item-z", None), ("user-a", "item-x", 2.0)],
    ],
    ids=["new ids", "correction", "batch"],
)
def test_interrupt_at_any_point_leaves_consistent_prefix(events):
    for line_count in itertools.count(0, 2 * len(events) ** 2):
        machine = RecommenderMachine(CASES["biases"])
        machine.learn_many([("user-a", "item-x", 1.0), ("user-a", "item-w", 2.0)])
        is_complete = machine.learn_with_interrupt(events, line_count)
        machine.check_events()
        machine.check_learners("user-a")
        if is_complete:
            break
    assert line_count > 20
