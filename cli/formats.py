"""The forms in which `check` prints findings."""

from enum import StrEnum


class Format(StrEnum):
    full = "full"
    concise = "concise"
    json = "json"
    sarif = "sarif"
    github = "github"
