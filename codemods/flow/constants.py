"""Enumerations for the walk. Reading a member of an `Enum` takes six times as long on Python 3.11."""


class Constants(int):
    """Each annotated name of a subclass is a constant. They count up, in the order written."""

    def __init_subclass__(cls, first: int = 1) -> None:
        for number, name in enumerate(cls.__annotations__, first):
            setattr(cls, name, cls(number))

    def __repr__(self) -> str:
        return next(name for name, constant in vars(type(self)).items() if constant is self)
