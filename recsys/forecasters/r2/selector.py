"""Selection of the form of R² from `Options.oracle`."""

from recsys import forecasters
from recsys.forecasters import r2
from recsys.forecasters.base import Forecaster
from recsys.settings import Options


class R2Selector(Forecaster):
    """The registry's entry for `r2`. It is never instantiated."""

    @classmethod
    def select_class(cls, options: Options) -> type[Forecaster]:
        # Both packages export lazily, so only the selected form is imported.
        if options.samples_playouts:
            return forecasters.PlayoutR2
        return r2.LimitR2 if options.oracle == "limit" else r2.ClosedFormR2
