"""Notice a None that reaches plain SGD, the one optimizer for which zeros would be neutral."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

from .ledger import Event
from .patches import Patches


class PlainSgd:
    def __init__(self, patches: Patches, send: Callable[[Event], None]) -> None:
        self._patches = patches
        self._send = send
        self._hooked: set[Any] = set()
        self._site = 0

    def expect_none_from(self, site: int) -> None:
        """Hooks go in late, because the program chooses which Keras it imports."""
        self._site = site
        for package in ("keras", "tf_keras"):
            optimizers = getattr(sys.modules.get(package), "optimizers", None)
            for owner in (optimizers, getattr(optimizers, "legacy", None)):
                sgd = getattr(owner, "SGD", None)
                if hasattr(sgd, "apply_gradients") and sgd not in self._hooked:
                    self._hooked.add(sgd)
                    self._patches.wrap(
                        sgd, "apply" if hasattr(sgd, "apply") else "apply_gradients", self._apply
                    )

    def _apply(self, original: Callable[..., Any], optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(optimizer, *args, **kwargs)
        name = list(call.arguments)[1]
        items = call.arguments[name] = list(call.arguments[name])
        gradients = [item[0] if isinstance(item, (tuple, list)) else item for item in items]
        # A legacy optimizer holds its momentum in a variable, and a flag beside it.
        momentum = vars(optimizer).get("_momentum", vars(optimizer).get("momentum"))
        plain = momentum in (0, None) and not getattr(optimizer, "weight_decay", None)
        if plain and any(gradient is None for gradient in gradients):
            self._send({"event": "none reached sgd", "site": self._site})
        return original(*call.args, **call.kwargs)
