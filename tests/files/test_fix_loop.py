import pytest
from toy import HELPER, calls, checker, finding, lose_to_keep, span

from gradfix.codemods.findings import Edit
from gradfix.codemods.options import Evidence, Options
from gradfix.codemods.patch import loop
from gradfix.codemods.patch.diff import statistics
from gradfix.codemods.patch.write import write_patch
from gradfix.codemods.source.discovery import open_project


@pytest.fixture
def plan(tmp_path, monkeypatch):
    def plan(code, rule=lose_to_keep, options=None, check=None, **keywords):
        (tmp_path / "a.py").write_text(code)
        monkeypatch.setattr(loop, "check", check or checker(rule))
        return loop.plan_fixes(open_project([tmp_path]), options or Options(), **keywords)

    return plan


def renaming(**new_names):
    def rule(document):
        for name, new_name in new_names.items():
            for call in calls(document, name):
                edit = Edit(document.path, *span(document, call.func), new_name)
                yield finding(document, call, [edit], "unsafe" if name == "guess" else "safe")

    return rule


def text(patch):
    (change,) = patch.changes
    return change.after.text


def test_a_shared_helper_is_inserted_once_and_overlapping_fixes_take_turns(plan):
    patch = plan("a = lose(lose(1))\nb = lose(2)\n")
    assert text(patch) == HELPER + "a = keep(keep(1))\nb = keep(2)\nkept = 'é'\n"
    assert [(f.location.line, f.location.column) for f in patch.applied] == [(1, 5), (2, 5), (1, 10)]
    assert statistics(patch) == (7, 2)


def test_a_fault_that_another_hid_is_fixed_too(plan):
    assert text(plan("first()\n", renaming(first="second", second="done"))) == "done()\n"


def test_unsafe_fixes_wait_to_be_asked_for(plan):
    rule = renaming(guess="done")
    patch = plan("guess()\n", rule)
    assert (patch.changes, len(patch.remaining)) == ((), 1)
    assert text(plan("guess()\n", rule, unsafe=True)) == "done()\n"


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ("def", "would break the file (syntax error"),
        ("bad", "changes nothing"),
        ("0, bad", "does not remove"),
    ],
)
def test_a_bad_fix_is_dropped_and_the_others_are_kept(plan, bad, reason):
    patch = plan("good()\nbad()\n", renaming(good="done", bad=bad))
    assert text(patch) == "done()\nbad()\n"
    (problem,) = patch.problems
    assert "fix for line 2 was dropped" in problem.message
    assert reason in problem.message
    assert [f.location.line for f in patch.remaining] == [2]


def test_fixes_that_undo_each_other_end(plan):
    patch = plan("ping()\n", renaming(ping="pong", pong="ping"))
    assert (patch.changes, len(patch.dropped)) == ((), 1)


def test_a_fix_that_only_breaks_beside_another_is_dropped(plan):
    patch = plan("if c:\n a()\n b()\n", renaming(a="#", b="#"))
    assert text(patch) == "if c:\n #()\n b()\n"
    assert len(patch.dropped) == 1


def test_accept_sees_original_lines_and_is_asked_once_about_a_fix_it_declines(plan):
    asked = []

    def accept(found):
        asked.append(found.location.line)
        return found.location.line == 1

    patch = plan("lose(1)\nlose(2)\n", accept=accept)
    assert asked == [1, 2]
    (left,) = patch.remaining
    assert (left.location.line, patch.unpatched(left).location.line) == (6, 2)


def test_evidence_follows_its_line(plan, tmp_path):
    seen = []

    def check(project, options, progress):
        seen.append(sorted(evidence.line for evidence in options.evidence))
        return checker(lose_to_keep)(project, options)

    path = tmp_path / "a.py"
    evidence = frozenset({Evidence("none-gradient", path, 2), Evidence("numpy-in-tape", path, 1)})
    plan("lose(1)\ngradient()\n", options=Options(evidence=evidence), check=check)
    assert seen == [[1, 2], [6]]


def test_in_a_large_project_only_the_last_pass_checks_everything_again(plan, tmp_path):
    sizes = []

    def check(project, options, progress):
        sizes.append(len(project.targets))
        return checker(renaming(first="second", second="done"))(project, options)

    for number in range(49):
        (tmp_path / f"clean{number}.py").write_text("pass\n")
    assert text(plan("first()\n", check=check)) == "done()\n"
    assert sizes == [50, 1, 1, 50]


def test_a_save_during_the_analysis_does_not_misplace_the_edit(plan, tmp_path):
    def check(project, options, progress):
        report = checker(renaming(first="done"))(project, options)
        if "saved" not in (tmp_path / "a.py").read_text():
            (tmp_path / "a.py").write_text("saved = 1\nfirst()\n")
        return report

    assert write_patch(plan("first()\n", check=check)) == ()
    assert (tmp_path / "a.py").read_text() == "saved = 1\ndone()\n"


def test_nothing_is_fixed_under_settings_that_could_not_be_read(plan, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.gradfix]\nexlude = ["a.py"]\n')
    patch = plan("lose(1)\n")
    assert (patch.changes, len(patch.remaining)) == ((), 1)
