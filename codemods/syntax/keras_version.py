"""Which Keras the code runs on: by its imports and switches, the `keras` setting, or the project's pins."""

from __future__ import annotations

import ast
import contextlib
import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from gradfix.codemods.findings import InputError
from gradfix.codemods.syntax import tree
from gradfix.codemods.syntax.memo import once
from gradfix.codemods.syntax.modules import Module, Modules, imported_as, statements_in

# Modules that Keras 3 does not have, or that need Keras 2.
_KERAS_2 = re.compile(
    r"(^|\.)(tf_keras|keras_version|tensorflow_addons)\b|^tensorflow\.(compat\.v1|contrib|python\.keras)\b"
    r"|^(tensorflow\.)?keras\.(engine|utils\.(np|vis|generic|conv|layer|data)_utils|optimizers\.legacy"
    r"|layers\.(experimental|core|convolutional|advanced_activations|normalization|merge|pooling|recurrent))\b"
)
_KERAS_3 = re.compile(r"^(tensorflow\.)?keras\.ops\b|^keras_hub\b")
_SWITCH = "TF_USE_LEGACY_KERAS"
_PIN_FILES = re.compile(
    r".*(requirements|constraints).*\.(txt|in)|(env|conda).*\.ya?ml|pyproject\.toml|setup\.(py|cfg)|Pipfile"
)
_REQUIREMENT = re.compile(
    r"^[^#\n]*?(?<![\w./-])(tensorflow(?:[-_](?:gpu|cpu|macos|intel))?|keras)(?:\[[\w-]*\])?"
    r"""(?:["']?\s*=\s*(?:\{\s*version\s*=\s*)?["'])?((?:[ ,(]*[<>=~^!]{0,2} *\d[\d.*]*)+)""",
    re.IGNORECASE | re.MULTILINE,
)
_BOUND = re.compile(r"([<>=~^!]*) *(\d+)(?:\.(\d+))?(\.[\d*])?")
_NEEDS_KERAS_2 = re.compile(r"^[^#\n]*\b(tf[-_]keras|tensorflow[-_]addons)\b", re.IGNORECASE | re.MULTILINE)


def of(modules: Modules, used: Iterable[Module]) -> int:
    """For a program made of these modules. With nothing to go by it is 3, which is what pip installs."""
    used = list(used)
    if stated := [version for module in used if (version := _stated(module))]:
        return min(stated)
    folders = [_around(modules, folder) for folder in _folders(modules, used[0].path)]
    if any(switches for switches, _ in folders):
        return 2
    return modules.project.settings.keras or (2 if any(pinned for _, pinned in folders) else 3)


@once
def _stated(module: Module) -> int | None:
    imported = [
        imported_as(statement, alias)
        for statement in statements_in(module.tree.body)
        if isinstance(statement, (ast.Import, ast.ImportFrom))
        for alias in statement.names
    ]
    if _switches(module) or any(map(_KERAS_2.search, imported)):
        return 2
    return 3 if any(map(_KERAS_3.search, imported)) else None


def _switches(module: Module) -> bool:
    """Whether it sets `TF_USE_LEGACY_KERAS`, to anything but off."""
    if _SWITCH not in module.document.text:
        return False
    for named in tree.find(module.tree, ast.Constant):
        parent = module.parents[named]
        is_set = isinstance(getattr(parent, "ctx", None), ast.Store) or isinstance(parent, ast.Dict)
        if named.value == _SWITCH and (is_set or tree.callee_word(parent) in ("setdefault", "putenv")):
            given = {str(c.value).lower() for c in tree.find(tree.statement_of(module, named), ast.Constant)}
            if given.isdisjoint(("0", "false")):
                return True
    return False


def _folders(modules: Modules, path: Path) -> list[Path]:
    """From the file's own up to the top of its repository or, outside one, of the project."""
    above = list(path.parents)
    top = next((f for f in above if os.path.lexists(f / ".git")), modules.project.root)
    return [folder for folder in above if folder.is_relative_to(top)] or above[:1]


@once
def _around(modules: Modules, folder: Path) -> tuple[bool, bool]:
    """Whether a program in the folder switches to Keras 2, and whether a file or its metadata pins it."""
    texts = _texts(modules, folder.glob("*"))
    programs = (modules.at(path) for path in texts if path.suffix == ".py" and _SWITCH in texts[path])
    pins = [text for path, text in texts.items() if _PIN_FILES.fullmatch(path.name)]
    installed = folder.parent.glob(f"{glob.escape(folder.name)}-*.dist-info/METADATA")
    pins += re.findall(r"(?m)^Requires-Dist:[^;\n]*", "\n".join(_texts(modules, installed).values()))
    return any(map(_switches, filter(None, programs))), any(map(_pins_keras_2, pins))


def _texts(modules: Modules, paths: Iterable[Path]) -> dict[Path, str]:
    """Those that may say which Keras is meant. Without NULs, since PowerShell writes UTF-16."""
    texts = {}
    for path in paths:
        if path.suffix == ".py" or path.name == "METADATA" or _PIN_FILES.fullmatch(path.name):
            with contextlib.suppress(InputError):
                texts[path] = modules.project.data(path).replace(b"\0", b"").decode(errors="ignore")
    return texts


def _pins_keras_2(text: str) -> bool:
    """Whether a file of requirements allows no Keras 3. TensorFlow has brought that since 2.16."""
    for package, bounds in _REQUIREMENT.findall(text):
        first = (3, 0) if package.lower() == "keras" else (2, 16)
        for operator, major, minor, patch in _BOUND.findall(bounds):
            is_loose = operator == "^" or (operator == "~=" and not patch) or (not minor and operator != "<")
            version = (int(major), 99 if is_loose else int(minor or 0))
            if operator[:1] not in (">", "!") and (version < first or (operator == "<" and version == first)):
                return True
    return bool(_NEEDS_KERAS_2.search(text))
