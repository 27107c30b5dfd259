"""What devices and the aggregator share: the basic functions, oracles, metrics and the wire."""

from typing import TYPE_CHECKING

from hushgram_common.errors import HushgramError, InputError
from hushgram_common.lazy import lazy_names

if TYPE_CHECKING:
    from hushgram_common.basic import (
        discretization,
        epsilon2probability,
        perturbation,
        random_response,
        random_response_adjust,
    )
    from hushgram_common.oracles import oracle
else:
    __getattr__ = lazy_names(
        __name__,
        {
            "discretization": "basic",
            "epsilon2probability": "basic",
            "perturbation": "basic",
            "random_response": "basic",
            "random_response_adjust": "basic",
            "oracle": "oracles",
        },
    )

__all__ = [
    "HushgramError",
    "InputError",
    "discretization",
    "epsilon2probability",
    "oracle",
    "perturbation",
    "random_response",
    "random_response_adjust",
]
