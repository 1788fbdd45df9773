"""`gradfix.fixAll` and `gradfix.verify`, and the checking of their arguments."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lsprotocol import types

from gradfix.codemods.findings import InputError
from gradfix.codemods.patch.loop import Patch
from gradfix.lsp import errors
from gradfix.lsp.actions import FIX_ALL_TITLE, Actions
from gradfix.lsp.buffers import file_path
from gradfix.lsp.session import Session
from gradfix.lsp.verification import Verifier

FIX_ALL_COMMAND = "gradfix.fixAll"
VERIFY_COMMAND = "gradfix.verify"
COMMANDS = (FIX_ALL_COMMAND, VERIFY_COMMAND)


async def execute(session: Session, verifier: Verifier, params: types.ExecuteCommandParams) -> dict[str, Any]:
    if params.command not in COMMANDS:
        raise errors.invalid(f"unknown command {params.command!r}; choose from {', '.join(COMMANDS)}")
    uri, *rest = params.arguments or [None]
    if not isinstance(uri, str):
        raise errors.invalid(f"{params.command} takes a document's URI as its first argument")
    try:
        if params.command == FIX_ALL_COMMAND:
            return await _fix_all(session, _named(session, uri), unsafe=_unsafe(rest))
        if rest:
            raise errors.invalid(f"{VERIFY_COMMAND} takes one argument, a document's URI")
        return await verifier.verify(_named(session, uri), params.work_done_token)
    except InputError as error:
        raise errors.failed(str(error)) from None


def _named(session: Session, uri: str) -> Path:
    if found := session.buffers.find(uri):
        return found[0].path
    path = file_path(uri)
    if path is None or path.suffix not in (".py", ".ipynb") or not os.path.isfile(path):
        raise errors.invalid(f"{uri!r} is not the URI of an open document or of a Python file")
    return path


def _unsafe(rest: Sequence[object]) -> bool:
    match rest:
        case []:
            return False
        case [{"unsafe": bool(unsafe), **others}] if not others:
            return unsafe
    given = json.dumps(rest)[1:-1]
    raise errors.invalid(f'after the URI, {FIX_ALL_COMMAND} takes only {{"unsafe": true}}, not {given}')


async def _fix_all(session: Session, path: Path, *, unsafe: bool) -> dict[str, Any]:
    versioned = session.takes_versions
    patch, edit = await session.compute_current(
        lambda snapshot: Actions(snapshot, path, versioned).fix_all(unsafe=unsafe)
    )
    if edit:
        label = "gradfix: apply every fix" if unsafe else FIX_ALL_TITLE
        answer = await session.server.workspace_apply_edit_async(types.ApplyWorkspaceEditParams(edit, label))
        if not answer.applied:
            raise errors.failed(f"the editor refused the edit: {answer.failure_reason or 'no reason given'}")
    for problem in patch.problems:
        session.show(f"{problem.path.name}: {problem.message}", types.MessageType.Warning)
    if patch.remaining or not edit:
        session.show(_outcome(patch))
    return {"fixed": len(patch.applied), "remaining": len(patch.remaining)}


def _outcome(patch: Patch) -> str:
    if not patch.remaining:
        return "nothing to fix"
    unsafe = sum(finding.fix is not None and finding.fix.safety == "unsafe" for finding in patch.remaining)
    outcome = f"{len(patch.applied)} fixed, {len(patch.remaining)} left"
    return f"{outcome}, {unsafe} of them with an unsafe quick fix" if unsafe else outcome
