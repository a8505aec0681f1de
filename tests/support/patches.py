"""JSON Patches of an object's `spec`, and what the API server does with each.

The unit tests hold the proxy to this table, and the differential tests hold the table to the API server.
"""

SPEC = {"size": 1, "items": ["a", "b", "c"], "nested": {"key": "value"}, "none": None, "rows": [{"id": 1}]}


def op(name, path, *value, source=None):
    return {
        "op": name,
        "path": path,
        **({"value": value[0]} if value else {}),
        **({"from": source} if source else {}),
    }


# The operations, and the fields of the spec that they change.
APPLIED = {
    "add a key": ([op("add", "/spec/new", {"a": [1]})], {"new": {"a": [1]}}),
    "add over a key": ([op("add", "/spec/size", 2)], {"size": 2}),
    "add at an index": ([op("add", "/spec/items/1", "x")], {"items": list("axbc")}),
    "add at the length": ([op("add", "/spec/items/3", "x")], {"items": list("abcx")}),
    "add at the dash": ([op("add", "/spec/items/-", "x")], {"items": list("abcx")}),
    "add at index -1": ([op("add", "/spec/items/-1", "x")], {"items": list("abcx")}),
    "add at index -4": ([op("add", "/spec/items/-4", "x")], {"items": list("xabc")}),
    "add with no value": ([op("add", "/spec/new")], {"new": None}),
    "add under index -1": ([op("add", "/spec/rows/-1/id", 2)], {"rows": [{"id": 2}]}),
    "add a dash as a key": ([op("add", "/spec/-", 1)], {"-": 1}),
    "add an empty key": ([op("add", "/spec/nested/", 1)], {"nested": {"key": "value", "": 1}}),
    "remove a key": ([op("remove", "/spec/nested")], {"nested": "absent"}),
    "remove a null": ([op("remove", "/spec/none")], {"none": "absent"}),
    "remove an index": ([op("remove", "/spec/items/0")], {"items": list("bc")}),
    "remove index -1": ([op("remove", "/spec/items/-1")], {"items": list("ab")}),
    "replace a key": ([op("replace", "/spec/size", True)], {"size": True}),
    "replace a missing key": ([op("replace", "/spec/new", 2)], {"new": 2}),
    "replace index -1": ([op("replace", "/spec/items/-1", "x")], {"items": list("abx")}),
    "replace with no value": ([op("replace", "/spec/size")], {"size": None}),
    "replace the root with a number": ([op("replace", "", 1)], {}),
    "replace the root with null": ([op("replace", "", None)], {}),
    "move a null": ([op("move", "/spec/new", source="/spec/none")], {"new": None, "none": "absent"}),
    "index -0": ([op("replace", "/spec/items/-0", "x")], {"items": list("xbc")}),
    "move a key": ([op("move", "/spec/new", source="/spec/size")], {"new": 1, "size": "absent"}),
    "move within a list": ([op("move", "/spec/items/2", source="/spec/items/0")], {"items": list("bca")}),
    "move onto itself": ([op("move", "/spec/size", source="/spec/size")], {}),
    "copy into a list": ([op("copy", "/spec/items/0", source="/spec/size")], {"items": [1, *"abc"]}),
    "copy from a missing key": ([op("copy", "/spec/new", source="/spec/missing")], {"new": None}),
    "a copy is its own": (
        [op("copy", "/spec/new", source="/spec/nested"), op("add", "/spec/new/key", 2)],
        {"new": {"key": 2}, "nested": {"key": "value"}},
    ),
    "test a value": (
        [op("test", "/spec/items", list("abc")), op("test", "/spec/nested", {"key": "value"})],
        {},
    ),
    "test a missing key against null": ([op("test", "/spec/missing", None)], {}),
    "test a null against null": ([op("test", "/spec/none", None)], {}),
    "index 01": ([op("replace", "/spec/items/01", "x")], {"items": list("axc")}),
    "index +1": ([op("replace", "/spec/items/+1", "x")], {"items": list("axc")}),
    "escapes in a key": ([op("add", "/spec/a~1b~0c~01", 1)], {"a/b~c~1": 1}),
    "a ~2 in a key": ([op("add", "/spec/a~2", 1)], {"a~2": 1}),
    "a path with no leading slash": ([op("add", "dropped/spec/new", 1)], {"new": 1}),
    "an unknown member of an operation": ([{**op("add", "/spec/new", 1), "note": "x"}], {"new": 1}),
}

REFUSED = {
    "add at the root": [op("add", "", {})],
    "add under a missing parent": [op("add", "/spec/missing/key", 1)],
    "add under a null parent": [op("add", "/spec/none/key", 1)],
    "add under a number": [op("add", "/spec/size/key", 1)],
    "add past the length": [op("add", "/spec/items/4", "x")],
    "add at index -5": [op("add", "/spec/items/-5", "x")],
    "add a key to a list": [op("add", "/spec/items/key", "x")],
    "remove a missing key": [op("remove", "/spec/missing")],
    "remove past the end": [op("remove", "/spec/items/3")],
    "remove the dash": [op("remove", "/spec/items/-")],
    "remove the root": [op("remove", "")],
    "replace under a missing parent": [op("replace", "/spec/missing/key", 1)],
    "replace past the end": [op("replace", "/spec/items/3", "x")],
    "replace the root with a list": [op("replace", "", [])],
    "move a missing key": [op("move", "/spec/new", source="/spec/missing")],
    "move into itself": [op("move", "/spec/nested/inner", source="/spec/nested")],
    "move from nowhere": [op("move", "/spec/new")],
    "copy from under a missing parent": [op("copy", "/spec/new", source="/spec/missing/key")],
    "test another value": [op("test", "/spec/size", 2)],
    "test 1 against 1.0": [op("test", "/spec/size", 1.0)],
    "test 1 against true": [op("test", "/spec/size", True)],
    "test a missing key against a value": [op("test", "/spec/missing", 1)],
    "test a key against null": [op("test", "/spec/size", None)],
    "test a part of a mapping": [op("test", "/spec/nested", {})],
    "test a mapping against more keys": [op("test", "/spec/nested", {"key": "value", "more": 1})],
    "copy from the root": [op("copy", "/spec/new", source="")],
    "a path of one word": [op("add", "spec", {})],
    "no path": [{"op": "add", "value": 1}],
    "an unknown op": [op("merge", "/spec", {})],
    "a null operation": [None],
    "a bad operation after a good one": [op("add", "/spec/new", 1), op("remove", "/spec/missing")],
}
