"""Exceptions that misbehave when they are looked at, and ones that are very large."""

import dataclasses


class Refusal(BaseException):
    pass


def refuse(*_):
    raise Refusal


def odd(members, base=Exception, metaclass=type):
    return lambda: metaclass("Odd", (base,), members)("text")


def frozen():
    return dataclasses.make_dataclass("Odd", ["code"], bases=(Exception,), frozen=True)(7)


def cycle():
    first, second = ValueError(1), ValueError(2)
    first.__cause__, second.__cause__ = second, first
    return first


def chain(length=50_000):
    error = None
    for number in range(length):
        cause, error = error, ValueError(number)
        error.__cause__ = cause
    return error


def doubled(wrap, value):
    """Give 2**60 paths to one value."""
    for _ in range(60):
        value = wrap([value, value])
    return value


def with_notes(notes):
    error = ValueError("text")
    error.__notes__ = notes
    return error


def raised_often():
    error = ValueError("text")
    for _ in range(50_000):
        try:
            raise error
        except ValueError:
            pass
    return error


METHODS = ["__setattr__", "__str__", "__repr__", "__bool__", "__eq__", "__hash__", "__reduce__"]
ATTRIBUTES = ["__class__", "__notes__", "__traceback__", "__cause__", "__context__", "args"]
REFUSING = dict.fromkeys(METHODS, refuse) | dict.fromkeys(ATTRIBUTES, property(refuse, refuse))
OddMeta = type("OddMeta", (type,), dict.fromkeys(["__getattribute__", *METHODS[1:]], refuse))
OddText = type("OddText", (str,), dict.fromkeys(["__getitem__", "__len__", "__format__"], refuse))

ODD = {
    "frozen": frozen,
    **{name: odd({name: member}) for name, member in REFUSING.items()},
    "__getattribute__": odd({"__getattribute__": refuse}),
    "everything": odd(REFUSING, BaseException, OddMeta),
    "odd text": odd({"__str__": lambda self: OddText("text"), "__qualname__": OddText("Odd")}),
    "endless cause": odd({"__cause__": property(lambda self: type(self)())}),
    "cycle": cycle,
    "nested groups": lambda: doubled(lambda both: ExceptionGroup("both", both), ValueError()),
}
HUGE = {
    "message": lambda: ValueError("word " * 2_000_000),
    "bytes": lambda: OSError("text", b"x" * 10_000_000),
    "arguments": lambda: KeyError(doubled(tuple, "x")),
    "notes": lambda: with_notes(["note"] * 1_000_000),
    "note": lambda: with_notes([doubled(list, "x")]),
    "chain": chain,
    "wide group": lambda: ExceptionGroup("many", [chain(100)] * 100_000),
    "traceback": raised_often,
    "name": lambda: type("Long" * 100_000, (Exception,), {})(),
}


def throw(kind):
    raise ODD[kind]()
