"""A call that worked with a release works today. Anything may be added."""

import inspect

import pytest

import onnxfit
from released.outline import RELEASES, lost, outline, stored


def each(file, part=None):
    documents = {folder: stored(folder / file) for folder in RELEASES}
    entries = {folder: document[part] if part else document for folder, document in documents.items()}
    return [
        pytest.param(folder, name, entry, id=f"{folder.name} {name}")
        for folder in RELEASES
        for name, entry in entries[folder].items()
    ]


def broken_calls(function, released):
    """The ways to call the released function that this one does not take, or takes to mean something else."""
    signature, required = inspect.signature(function), {name: name for name in released["required"]}
    calls = {"only what is required": ([], required), "by position": (released["positional"], {})}
    calls |= {f"{name}=": ([], required | {name: name}) for name in released["positional"] + released["keyword"]}
    broken = []
    for way, (positional, keywords) in calls.items():
        try:
            bound = signature.bind(*positional, **{k: k for k in required | keywords if k not in positional})
        except TypeError:
            broken.append(way)
            continue
        if any(name != value for name, value in bound.arguments.items()):
            broken.append(way)
    return broken


def test_a_release_is_on_record():
    assert RELEASES


@pytest.mark.parametrize("folder, name, parameters", each("surface.json", "signatures"))
def test_arguments(folder, name, parameters):
    assert name in onnxfit.__all__ and broken_calls(getattr(onnxfit, name), parameters) == []


@pytest.mark.parametrize("folder, name, members", each("surface.json", "classes"))
def test_members_of_classes(folder, name, members):
    cls = getattr(onnxfit, name)
    declared = {member for base in cls.__mro__ for member in inspect.get_annotations(base)}
    assert name in onnxfit.__all__ and {*members} - declared - {*dir(cls)} == set()


def test_one_class_catches_every_error():
    assert issubclass(onnxfit.UsageError, onnxfit.OnnxfitError)
    assert issubclass(onnxfit.ModelFileError, onnxfit.OnnxfitError)


@pytest.mark.parametrize("folder, name, flags", each("surface.json", "commands"))
def test_flags(command, folder, name, flags):
    """An unknown flag is refused before --help acts, and a known one passes even if the help no longer lists it."""
    assert command([name, "--help", "--no-such-flag", "1"])[0] == 2
    assert [flag for flag in flags if flag != "--json" and command([name, "--help", flag, "1"])[0] != 0] == []


@pytest.mark.parametrize("release, name, call", each("calls.json"), indirect=["release"])
def test_status_and_json_keys(command, fake_tensorrt, release, name, call):
    fake_tensorrt("10.3.0")
    status, document = command(f"{call['line']} --json")
    assert (status, document["schema_version"], lost(call["keys"], document)) == (call["status"], 1, [])


@pytest.mark.parametrize(
    "function, broken",
    [
        (lambda a, b=0, *, c=0: 0, []),
        (lambda a, b=0, c=0, d=0: 0, []),
        (lambda a, b=0: 0, ["c="]),
        (lambda a, b, *, c=0: 0, ["only what is required", "a=", "c="]),
        (lambda a, d=0, b=0, *, c=0: 0, ["by position"]),
        (lambda a, *, b=0, c=0: 0, ["by position"]),
    ],
)
def test_only_a_break_in_a_signature_counts(function, broken):
    assert broken_calls(function, {"positional": ["a", "b"], "keyword": ["c"], "required": ["a"]}) == broken


@pytest.mark.parametrize(
    "document, gone",
    [
        ({"ok": False, "rows": [{"size": 0.5, "new": 1}], "metadata": {}, "new": 1}, []),
        ({"ok": True, "rows": [{"size": None}], "metadata": {}}, []),
        ({"rows": [{"bytes": 1}], "metadata": {}}, ["ok", "rows[].size"]),
        ({"ok": "yes", "rows": [{"size": 1}], "metadata": []}, ["ok", "metadata"]),
    ],
)
def test_only_a_break_in_a_document_counts(document, gone):
    assert lost(outline({"ok": True, "rows": [{"size": 1}], "metadata": {"author": "a"}}), document) == gone
