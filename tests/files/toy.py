"""Stand-in rules, so that reading and patching are tested apart from the analysis, and ways to make files."""

import ast
import json
import subprocess

from gradfix.codemods.findings import Edit, Finding, Fix, InputError, Report

HELPER = "def keep(value):\n    return value\n\n\n"


def span(document, node):
    return document.offset(node.lineno, node.col_offset), document.offset(
        node.end_lineno, node.end_col_offset
    )


def finding(document, node, edits, safety="safe"):
    fix = Fix("Rewrite it", safety, tuple(edits))
    return Finding("numpy-in-tape", "lost", "keep it", document.locate(*span(document, node)), fix=fix)


def calls(document, name):
    found = [node for node in ast.walk(document.tree) if isinstance(node, ast.Call)]
    found = [node for node in found if getattr(node.func, "id", None) == name]
    return sorted(found, key=lambda node: (node.lineno, node.col_offset))


def lose_to_keep(document):
    """`lose(x)` becomes `keep(x)`, with a helper at the top of the file and a new line after the last."""
    shared = []
    if "def keep" not in document.text:
        first = document.line_starts[document.tree.body[0].lineno - 1] if document.tree.body else 0
        end = len(document.text)
        shared = [Edit(document.path, first, first, HELPER), Edit(document.path, end, end, "kept = 'é'\n")]
    for call in calls(document, "lose"):
        start, end = span(document, call)
        rewrite = Edit(document.path, start, end, "keep" + document.text[start + len("lose") : end])
        yield finding(document, call, [*shared, rewrite])


def checker(rule):
    def check(project, options, progress=None):
        findings, errors = [], []
        for path in project.targets:
            try:
                findings += rule(project.document(path))
            except InputError as error:
                errors.append(error.problem)
        return Report(tuple(findings), tuple(errors))

    return check


def notebook(*sources, split=True, **dumps):
    """A notebook's bytes: a Markdown cell, then a code cell with an output for each source."""
    cells = [{"cell_type": "markdown", "metadata": {}, "source": ["lose(x) is prose, café\n"]}]
    cells += [
        {
            "cell_type": "code",
            "execution_count": number,
            "id": f"id{number}",
            "metadata": {"source": ["not this one"]},
            "outputs": [{"output_type": "stream", "text": ['"source": ["lose(1)"]\n'], "n": 1e-7}],
            "source": [line + "\n" for line in source.split("\n")[:-1]]
            + [*filter(None, source.split("\n")[-1:])]
            if split
            else source,
        }
        for number, source in enumerate(sources)
    ]
    content = {"cells": cells, "metadata": {"kernelspec": {"language": "python"}}, "nbformat": 4}
    return (json.dumps(content, **{"indent": 1, "ensure_ascii": False, **dumps}) + "\n").encode()


def git(folder, *arguments, stdin=None):
    command = ["git", "-c", "core.autocrlf=false", "-c", "core.excludesFile=", *arguments]
    done = subprocess.run(command, cwd=folder, input=stdin, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
