import asyncio

import pytest
from editor_samples import BROKEN, FIXED
from lsprotocol import types
from pygls.exceptions import JsonRpcException, JsonRpcInvalidParams

pytestmark = pytest.mark.asyncio(loop_scope="session")

UNREADABLE = {
    "half-typed": BROKEN + "def f(",
    "merge conflict": f"<<<<<<< ours\n{BROKEN}=======\n>>>>>>> theirs\n",
    "nul": BROKEN + "\0",
    "lone surrogate": BROKEN + "# \ud83d\n",
    "unknown encoding": "# coding: lat\n" + BROKEN,
    "outside its encoding": "# coding: ascii\n# é\n" + BROKEN,
    "too deep": BROKEN + "x = " + "1 + " * 20_000 + "1\n",
}


@pytest.mark.parametrize("name", UNREADABLE)
async def test_unreadable_text_gets_nothing_and_the_server_recovers(editor, project, name):
    (project / "train.py").write_text(BROKEN)
    uri = editor.open(project / "train.py", UNREADABLE[name])
    assert await editor.rules(uri) == []
    assert await editor.actions(uri, only=["quickfix", "source.fixAll"]) == []
    for command in ("gradfix.fixAll", "gradfix.verify"):
        with pytest.raises(JsonRpcException, match=r"train\.py: \w") as error:
            await editor.run(command, uri)
        assert error.value.code == -32803
    editor.type(uri, BROKEN)
    assert await editor.rules(uri) == ["outside-tape"]


async def test_typing_a_program_a_few_characters_at_a_time(editor, project):
    uri = editor.open(project / "train.py", "")
    for length in range(0, len(BROKEN) - 1, 3):
        editor.type(uri, BROKEN[:length])
        assert await editor.rules(uri) == []
    editor.type(uri, BROKEN)
    assert await editor.rules(uri) == ["outside-tape"]


async def test_deep_code_does_not_overflow_the_analysis_thread(editor, project):
    uri = editor.open(project / "train.py", BROKEN.replace("w * w", "w" + " * w" * 900))
    assert await editor.rules(uri) == ["outside-tape"]


async def test_nothing_is_edited_after_a_change_out_of_order(editor, project):
    uri = editor.open(project / "train.py", FIXED)
    editor.type(uri, BROKEN, version=9)
    editor.type(uri, "\n" + BROKEN, version=4)
    assert await editor.rules(uri) == []
    assert await editor.actions(uri) == []
    with pytest.raises(JsonRpcException, match="out of order"):
        await editor.run("gradfix.fixAll", uri)
    editor.type(uri, BROKEN, version=10)
    await editor.run("gradfix.fixAll", uri)
    assert editor.texts[uri] == FIXED


async def test_a_fix_for_text_that_has_changed_is_not_sent(editor, project):
    text = BROKEN * 40
    uri = editor.open(project / "train.py", text)
    fixing = editor.start("gradfix.fixAll", uri)
    editor.type(uri, "\n" + text)
    with pytest.raises(JsonRpcException, match="the text changed") as error:
        await fixing
    assert error.value.code == types.LSPErrorCodes.ContentModified
    assert editor.texts[uri] == "\n" + text


@pytest.mark.parametrize("command", ["gradfix.fixAll", "gradfix.verify"])
@pytest.mark.parametrize(
    "arguments",
    [[], [None], [3], [{"uri": "x"}], [""], ["nonsense"], ["file:///no/such.py"], ["file://[/%00"]],
)
async def test_a_bad_first_argument(editor, command, arguments):
    with pytest.raises(JsonRpcInvalidParams, match="URI"):
        await editor.run(command, *arguments)


@pytest.mark.parametrize("command", ["gradfix.fixAll", "gradfix.verify"])
@pytest.mark.parametrize("extra", ["false", True, {"unsafe": "false"}, {"unsafe": True, "other": 1}])
async def test_a_bad_second_argument(editor, project, command, extra):
    uri = editor.open(project / "train.py", BROKEN)
    with pytest.raises(JsonRpcInvalidParams, match=command):
        await editor.run(command, uri, extra)
    assert editor.texts[uri] == BROKEN


async def test_an_unknown_command(editor):
    with pytest.raises(JsonRpcInvalidParams, match=r"choose from gradfix\.fixAll"):
        await editor.run("gradfix.fixall")


async def test_a_malformed_request_is_answered(editor):
    protocol = editor.client.protocol
    answer = protocol._request_futures["malformed"] = asyncio.get_running_loop().create_future()
    protocol._send_data({"jsonrpc": "2.0", "id": "malformed", "method": "textDocument/hover", "params": {}})
    with pytest.raises(JsonRpcInvalidParams, match="textDocument/hover"):
        await asyncio.wait_for(answer, 60)


async def test_documents_that_were_never_opened(editor, project):
    uri = (project / "ghost.py").as_uri()
    editor.type(uri, BROKEN, version=2)
    editor.save(uri)
    assert await editor.actions(uri) == []
    assert await editor.hover(uri, types.Position(5, 8)) is None
    editor.close(uri)
    assert await editor.actions(editor.open(project / "notes.md", BROKEN, "markdown")) == []
    assert editor.messages == ""


async def test_faulty_settings_stop_both_commands(editor, project):
    (project / "pyproject.toml").write_text("[tool.gradfix\n")
    uri = editor.open(project / "train.py", BROKEN)
    for command in ("gradfix.fixAll", "gradfix.verify"):
        with pytest.raises(JsonRpcException, match=r"pyproject\.toml: is not valid TOML"):
            await editor.run(command, uri)


async def test_faulty_editor_settings_are_named(editor):
    editor.configure(debounce="fast", pyton="python3", verify=3)
    await editor.until(lambda: len(editor.client.messages) == 3)
    for words in ("`debounce` must be", "did you mean `python`?", "`verify` must be"):
        assert words in editor.messages
