"""Compares the public names with their record. Types are left out, since versions of Python spell them differently."""

import inspect
import os

import hermod
from support import ROOT

PROTOCOLS = {"__aenter__", "__anext__", "__await__"}
MADE_BY_PROGRAMS = {"Client", "BlockingClient", "JobError"}


def function_features(name, function):
    """Each keyword has its own line, so that one can be added."""
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    positional = ", ".join(str(each) for each in parameters if each.kind != each.KEYWORD_ONLY and each.name != "self")
    yield f"{name}({positional}){' async' if inspect.iscoroutinefunction(function) else ''}"
    yield from (f"{name}, {each}" for each in parameters if each.kind == each.KEYWORD_ONLY)


def class_features(name, kind):
    yield f"{name} class"
    if issubclass(kind, hermod.HermodError):
        yield f"{name} is a HermodError with the code {kind.code}"
    if name in MADE_BY_PROGRAMS:
        yield from function_features(name, kind.__init__)
    for ancestor in kind.__mro__:
        if not ancestor.__module__.startswith("hermod") or (ancestor is hermod.HermodError and kind is not ancestor):
            continue
        for member in [*vars(ancestor), *inspect.get_annotations(ancestor)]:
            if member in PROTOCOLS or not member.startswith("_"):
                value = getattr(kind, member, None)
                yield from function_features(f"{name}.{member}", value) if callable(value) else [f"{name}.{member}"]


def features():
    for name in hermod.__all__:
        value = getattr(hermod, name)
        if inspect.isclass(value):
            yield from class_features(name, value)
        else:
            yield from function_features(name, value) if inspect.isfunction(value) else [f"{name} type"]


def test_the_public_names_are_those_of_the_record():
    path = ROOT / "api/python.txt"
    recorded, declared = set(path.read_text().splitlines()), set(features())
    assert not recorded - declared, "this is a BREAK: programs rely on these lines (see api/README.md)"
    if os.environ.get("RECORD_API") == "1":
        path.write_text("".join(f"{line}\n" for line in sorted(declared)))
    else:
        assert not declared - recorded, "these are new and will be kept for good; if they are public, run `api/record`"
