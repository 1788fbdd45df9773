import pytest
import pytest_asyncio
from editor_client import started


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def shared_editor(tmp_path_factory):
    """One real server for most tests, since starting it costs more than any of them."""
    async with started(tmp_path_factory.mktemp("workspace")) as editor:
        yield editor


@pytest_asyncio.fixture(loop_scope="session")
async def editor(shared_editor):
    yield shared_editor
    assert "bug in gradfix" not in shared_editor.log + shared_editor.messages
    shared_editor.reset()


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my project é"
    folder.mkdir()
    (folder / "pyproject.toml").write_text("")
    return folder
