"""A verification as a person reads it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gradfix.harness.excerpts import source_lines
from gradfix.harness.look import Look
from gradfix.harness.picture.tree import is_weight
from gradfix.harness.results import Place, Source, Verification
from gradfix.harness.verdict import is_in_doubt

_MOST_NAMES = 4


def colour(source: Source) -> str:
    return "red" if source.fails else "yellow" if source.warns else "green"


def lines(verification: Verification, look: Look) -> Iterator[str]:
    """One message for each cause, then a tree of the weights at each gradient call."""
    from gradfix.harness.picture.text import tree_lines

    yield from causes(verification.sources, look)
    yield from tree_lines(verification.sources, look)


def summary(verification: Verification) -> str:
    if verification.verdict == "unverified":
        return f"Unverified: {verification.reason}."
    over = f"over {_some(verification.steps, 'step')}"
    real = [one for one in verification.sources if one.status != "fixed" and one.shape is not None]
    if failures := verification.failures:
        faults = _some(len(by_cause(failures)), "fault")
        affected = _count(one for one in real if one.fails)
        whole = _some(_count(real), "weight" if any(map(is_weight, real)) else "gradient")
        return f"Failed {over}: {faults}" + f", affecting {affected} of {whole}" * bool(affected) + "."
    troubled = {(one.name, one.created) for one in verification.warnings}
    moving = (one for one in real if one.moved and not is_in_doubt(one))
    learning = _count(one for one in moving if (one.name, one.created) not in troubled)
    learn = f": {_some(learning, 'weight')} learn{'s' * (learning == 1)}" * bool(learning)
    if verification.warnings:
        return f"Passed {over}, with {_some(len(by_cause(verification.warnings)), 'warning')}{learn}."
    return f"Verified {over}{learn or ': the gradients arrive'}."


def _some(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _count(sources: Iterable[Source]) -> int:
    """A weight counts once, however many calls ask for it."""
    return len({(source.name, source.created) for source in sources})


def by_cause(sources: Iterable[Source]) -> list[list[Source]]:
    """The errors and then the warnings, with those that share a cause together."""
    groups = defaultdict(list)
    for one in sorted(sources, key=lambda source: not source.fails):
        if one.fails or one.warns:
            # Weights that one list leaves out are made on several lines.
            place = one.request if one.status == "unlisted" and one.warns else _place(one)
            groups[one.status, one.fails, place, one.rule or one.message].append(one)
    return list(groups.values())


def causes(sources: Sequence[Source], look: Look) -> Iterator[str]:
    for group in by_cause(sources):
        first = next(filter(is_weight, group), group[0])
        place = _place(first)
        label = f"{'error' if first.fails else 'warning'}[{first.rule or first.status}]"
        yield f"{look.text(label, 'bold', colour(first))}: {look.text(first.message)}"
        yield f"  {look.text('-->', 'blue')} {look.place(place)}"
        if code := _code(place):
            yield f"   {look.text('|', 'blue')}  {look.text(code)}"
        names = list(dict.fromkeys(source.name for source in group))
        more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
        if first.shape is not None or first.created:
            noun = ("weight" if any(map(is_weight, group)) else "input") + "s" * (len(names) > 1)
            yield f"  {noun}: {look.text(', '.join(names[:_MOST_NAMES]))}{more}"
        yield from _chain(min(group, key=lambda source: len(source.chain)), group, look)
        if first.advice:
            yield f"{look.text('help', 'bold', 'cyan')}: {look.text(' '.join(first.advice.splitlines()))}"
        yield ""


def _chain(source: Source, group: list[Source], look: Look) -> Iterator[str]:
    if not source.chain:
        created = list(dict.fromkeys(one.created for one in group if one.created))
        created = [one for one in created if one not in (source.request, _place(source))][:_MOST_NAMES]
        yield from [f"  created at {', '.join(map(look.place, created))}"] if created else []
        return
    rows = [(source.created, f"{source.name} is created", False)] if source.created else []
    rows += [(link.place, link.what, link.cut) for link in source.chain]
    rows.append((source.request, "the gradient is asked for", False))
    width = max(len(look.place(place)) for place, _, _ in rows)
    for index, (place, what, cut) in enumerate(rows):
        mark = look.text("  <- cut", "red") if cut else ""
        yield f"  {'      ' if index else 'path: '}{look.place(place):<{width}}  {look.text(what)}{mark}"


def _place(source: Source) -> Place:
    return Place(source.path, source.line, source.cell)


def _code(place: Place) -> str:
    code = "".join(source_lines(place)[place.line - 1 : place.line]).strip()
    return code if len(code) <= 160 else code[:157] + "..."
