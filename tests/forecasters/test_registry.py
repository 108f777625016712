"""Forecaster specifications: names, parameters, classes and factories."""

from functools import partial

import pytest

from recsys import Game, InputError, Options
from recsys.forecasters import Mean, make_forecaster, resolve_spec, resolve_specs
from recsys.forecasters.tmd import Tmd
from recsys.ratings import Scale

GAME = Game(shape=(3, 3), scale=Scale(1, 5))


@pytest.mark.parametrize("target", ["tmd", "recsys.forecasters.tmd:Tmd"])
def test_text_spec_passes_parameters(target):
    forecaster = make_forecaster(f"{target}:step=0.125, share=0,exact=false", GAME)
    assert (forecaster.step, forecaster.share, forecaster.is_exact) == (0.125, 0, False)
    assert forecaster.parameters == {"step": 0.125, "share": 0, "exact": False}


def test_resolve_specs_labels_mixed_forecasters():
    specs = resolve_specs(["r2", Mean, partial(Tmd, step=1.0), "r2"])
    assert list(specs) == ["r2", "Mean", "Tmd"]
    assert specs["Tmd"].create_forecaster(GAME).step == 1.0
    assert resolve_specs({"baseline": "mean"})["baseline"].label == "baseline"
    with pytest.raises(InputError, match="two forecasters have the label 'Tmd'"):
        resolve_specs([Tmd, partial(Tmd, step=1.0)])


@pytest.mark.parametrize(
    ("forecaster", "expected_message"),
    [
        ("svd", "unknown forecaster 'svd'"),
        ("tmd:rate=1", "parameters are: step, share, exact"),
        ("tmd:step", "NAME=VALUE"),
        ("tmd:step=fast", "got fast"),
        ("tmd:share=high", "share=high"),
        ("no_such_module:Model", "cannot import"),
        ("math:pi", "class or a function"),
        (lambda game: 3, "accept a game and options"),
        (lambda game, options: 3, "got int"),
    ],
)
def test_invalid_spec_raises_input_error(forecaster, expected_message):
    with pytest.raises(InputError, match=expected_message):
        make_forecaster(forecaster, GAME)


@pytest.mark.parametrize("name", ["r2", "blend"])
def test_capabilities_depend_on_oracle(name):
    spec = resolve_spec(name)
    assert spec.get_capabilities(Options(oracle="native")).uses_playouts
    assert not spec.get_capabilities(Options()).uses_playouts


def test_positional_parameters_are_recorded_by_name():
    class Constant(Mean):
        def __init__(self, game, options, value=3.0):
            super().__init__(game, options)

    assert Constant(GAME, None, 4.0).parameters == {"value": 4.0}
