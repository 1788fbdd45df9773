"""The part of a walk's record that says which weights were listed, and which were allowed to train."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import ClassVar

from gradfix.codemods.flow.constants import Constants
from gradfix.codemods.flow.graph import Node, Request
from gradfix.codemods.flow.values import Instance, Seq, Site, Value


class Way(Constants):
    """Why a list lacks a weight."""

    VARIABLE: ClassVar[Way]  # A `tf.Variable` on a Keras 3 layer.
    MODULE: ClassVar[Way]  # A `tf.Module` or TFP object on a Keras 3 layer.
    KERAS: ClassVar[Way]  # A Keras 3 layer or weight on a `tf.Module`.
    ITEM: ClassVar[Way]  # Put in a list or dict behind Keras 3's back.
    DEQUE: ClassVar[Way]
    SET: ClassVar[Way]
    OBJECT: ClassVar[Way]
    CLOSURE: ClassVar[Way]
    CLASS: ClassVar[Way]
    LOSS: ClassVar[Way]  # Held by the compiled loss.
    TENSOR: ClassVar[Way]  # No variable at all.
    RESULT: ClassVar[Way]  # Only what was computed from it is kept.
    PARAMETER: ClassVar[Way]  # Behind a tensor or a function that a TFP object is given.
    APPENDED: ClassVar[Way]  # Added to a copy of the list.
    EARLY: ClassVar[Way]  # Made after the list was.


@dataclass(slots=True, eq=False)
class Hidden:
    """`holder.attribute` leads to `held`, a layer, module or variable that the holder does not list."""

    weight: Node
    way: Way
    holder: Instance
    attribute: str
    held: Node | Instance
    stored: Site | None = None


@dataclass(slots=True, eq=False)
class Listing:
    """One read of an owner's weights, by the program or by `fit`."""

    owner: Instance
    site: Site
    time: int
    values: tuple[Value, ...]
    hidden: list[Hidden]
    is_trainable_only: bool
    is_unused: bool = False  # Nothing has been done with the owner that might have built it.


@dataclass(slots=True, eq=False)
class Event:
    """A `compile`, a `fit` or a change of `trainable`."""

    subject: Value
    site: Site
    time: int
    assumed: dict[Hashable, bool]
    on: bool | None = None  # The new `trainable`, where known.
    is_sure: bool = True  # It is surely done to `subject`, as the walk knows it.
    request: Request | None = None  # The first that a `fit` made.
    lacks: str = ""  # "labels" or "loss", of a `fit`.


@dataclass(slots=True, eq=False)
class Lists:
    listings: list[Listing] = field(default_factory=list)
    switches: list[Event] = field(default_factory=list)
    compiles: list[Event] = field(default_factory=list)
    fits: list[Event] = field(default_factory=list)
    copies: list[tuple[Site, Seq]] = field(default_factory=list)  # Lists that were read only to be added to.
    stores: dict[tuple[Value, str], Site] = field(default_factory=dict)  # Where an attribute was last set.
    lambdas: set[tuple[object, object]] = field(default_factory=set)  # A `Lambda`'s function, and its call.
    shared: set[Value] = field(default_factory=set)  # Variables that a `keras.Variable` wraps.
    slipped: set[Value] = field(default_factory=set)  # What reached a layer unseen by Keras 3.
    # Each list and dict on a layer. None if Keras 3 does not watch it, and else any name for its original.
    watched: dict[Value, str | None] = field(default_factory=dict)
