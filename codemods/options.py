"""What a run of the analysis is asked to report."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Evidence:
    """A cut that a run showed or, for `none-gradient`, a gradient call with an idle source."""

    rule: str
    path: Path
    line: int
    cell: int | None = None


@dataclass(frozen=True)
class Options:
    select: frozenset[str] | None = None  # None is every rule. Naming `none-gradient` widens that rule.
    ignore: frozenset[str] = frozenset()
    strict: bool = False
    evidence: frozenset[Evidence] = frozenset()
    jobs: int = 1
    use_filter: bool = True

    def wants(self, rule: str) -> bool:
        return rule not in self.ignore and (self.select is None or rule in self.select)
