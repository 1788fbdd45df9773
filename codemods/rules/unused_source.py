"""A layer, weight or `y_pred` never reaches the target."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gradfix.codemods.findings import Finding, Related
from gradfix.codemods.flow.analysis import Flow
from gradfix.codemods.flow.cuts import Cut
from gradfix.codemods.flow.graph import Kind, Site, ancestry
from gradfix.codemods.rules.reporting import finding, grouped, locate, merged, names_of


def findings(flow: Flow) -> Iterator[Finding]:
    for group in grouped(flow.cuts_of("unused-source"), lambda cut: cut.site.syntax):
        cut = merged(group)
        names = names_of(cut.sources)
        if loss := _loss_that_ignores_the_model(cut):
            message = f"the loss never uses `y_pred`, so no gradient reaches {names}"
            found = finding(
                cut, message, "Compute the loss from its second argument, the prediction.", whole_message=True
            )
            yield replace(found, related=(Related("source", "this is the loss", locate(loss)),))
        elif cut.sources[0].kind is Kind.VARIABLE:
            advice = "Use it in the forward pass, or leave it out of the sources. Check that no layer's output is dropped."
            yield finding(
                cut,
                f"the target does not depend on {names}, so the gradient is None",
                advice,
                whole_message=True,
            )
        else:
            advice = "Compute the target from this very tensor, in one forward pass. An equal one from another pass will not do."
            yield finding(
                cut,
                f"the target was not computed from {names}, so the gradient is None",
                advice,
                whole_message=True,
            )


def _loss_that_ignores_the_model(cut: Cut) -> Site | None:
    """The `def` of a loss that Keras called, if no weight at all reaches the target."""
    request = cut.request
    if request.style != "fit" or not set(request.sources) <= set(cut.sources):
        return None
    frames = (site.frame for node in reversed(ancestry([request.target])) for site in node.site.stack())
    called = next(
        (f for f in frames if f.function and f.caller and f.caller.frame is request.site.frame), None
    )
    return Site(called, called.function.syntax, None) if called and called.function else None
