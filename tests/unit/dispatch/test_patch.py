import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.backend.errors import CallError
from proxy.budgets.errors import LimitError
from proxy.dispatch.errors import PatchError
from proxy.dispatch.patch import MAX_OPERATIONS, Patches
from tests.support.dispatch import limited
from tests.support.patches import APPLIED, REFUSED, SPEC, op

OBJECT = json.dumps({"spec": SPEC}).encode()
ROOMY = limited(max_answer_bytes=10_000_000)


def encoded(*operations):
    return json.dumps(operations).encode()


def text_of(value):
    """To compare by, because Python takes 1, 1.0 and true for equal."""
    return json.dumps(value, sort_keys=True)


@pytest.mark.parametrize("name", APPLIED)
def test_a_patch_applies_as_in_the_api_server(name):
    operations, changes = APPLIED[name]
    patched = Patches(ROOMY).apply(encoded(*operations), OBJECT)
    spec = {key: value for key, value in (SPEC | changes).items() if value != "absent"}
    assert (patched and text_of(json.loads(patched))) == (text_of({"spec": spec}) if changes else None)


@pytest.mark.parametrize("name", REFUSED)
def test_a_patch_that_the_api_server_refuses_does_not_apply(name):
    chain = Patches(ROOMY)
    with pytest.raises(PatchError):
        chain.apply(encoded(*REFUSED[name]), OBJECT)
    assert chain.concatenated() is None


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        (b"[{", "cannot be read"),
        (b"{}", "cannot be read"),
        (b"[1]", "cannot be read"),
        (encoded(*[op("test", "/spec/size", 1)] * (MAX_OPERATIONS + 1)), "more than 10000 operations"),
        (encoded(*(op("add", "/a" * n, {}) for n in range(1, 751))), "deeper than 750 levels"),
    ],
    ids=["cut short", "a mapping", "a number", "operations", "depth"],
)
def test_an_unreadable_or_runaway_patch_is_a_failed_call_or_over_a_limit(patch, cause):
    with pytest.raises(CallError if "cannot be read" in cause else LimitError, match=cause) as raised:
        Patches(ROOMY).apply(patch, OBJECT)
    assert not isinstance(raised.value, PatchError)


def test_a_patch_that_copies_too_much_does_not_apply_but_a_chain_that_does_is_a_failed_call():
    target, copy = json.dumps({"a": "x" * 1_000_000}).encode(), op("copy", "/b", source="/a")
    chain = Patches(ROOMY)
    with pytest.raises(PatchError, match=r"operation 3 .* copies more than"):
        chain.apply(encoded(*[copy] * 4), target)
    assert chain.apply(encoded(*[copy] * 3), target)
    with pytest.raises(LimitError, match="patches copy more than"):
        chain.apply(encoded(copy), target)


def test_the_patches_of_a_review_share_one_size_limit():
    patch = encoded(op("add", "/spec/items/-", "x"))
    chain = Patches(limited(max_answer_bytes=2 * len(patch)))
    chain.apply(patch, OBJECT)
    chain.apply(patch, OBJECT)
    with pytest.raises(LimitError, match="too large together"):
        chain.apply(patch, OBJECT)
    assert len(json.loads(chain.concatenated())) == 2


def test_numbers_pass_through_as_they_were_written():
    target = b'{"a":1.0,"b":1e400,"c":123456789012345678901234567890,"d":0.10}'
    assert (
        Patches(ROOMY).apply(b'[{"op":"add","path":"/e","value":2.50}]', target)
        == target[:-1] + b',"e":2.50}'
    )


def test_a_path_stays_out_of_what_is_logged():
    with pytest.raises(PatchError, match="password") as raised:
        Patches(ROOMY).apply(encoded(op("remove", "/data/password")), OBJECT)
    assert "password" not in raised.value.cause


_keys = st.sampled_from(["a", "b", "0", "-", "x/y", "~"])
_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_keys, inner, max_size=3),
    max_leaves=5,
)


def _paths(node, prefix=""):
    """Every path in the document, and a few beside them that may or may not work."""
    if isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _paths(child, f"{prefix}/{str(key).replace('~', '~0').replace('/', '~1')}")
        yield from (f"{prefix}/-", f"{prefix}/-1")
    if prefix:
        yield prefix


def _patches(document):
    paths = st.sampled_from(list(_paths(document)))
    names = st.sampled_from(["add", "remove", "replace", "move", "copy"])
    return st.lists(st.builds(op, names, paths, _values, source=paths), max_size=3)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.data())
def test_the_concatenated_patch_gives_the_object_that_the_chain_did(data):
    chain, current = Patches(ROOMY), OBJECT
    for _ in range(data.draw(st.integers(2, 6))):
        text = json.dumps(
            data.draw(_patches(json.loads(current))), indent=data.draw(st.sampled_from([None, 1]))
        )
        try:
            current = chain.apply(f" {text}\n".encode(), current) or current
        except PatchError:
            continue  # It must leave no trace in the concatenation.
    at_once = Patches(ROOMY).apply(chain.concatenated() or b"[]", OBJECT) or OBJECT
    assert text_of(json.loads(at_once)) == text_of(json.loads(current))


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.data(), st.dictionaries(_keys, _values, min_size=1))
def test_setting_fields_aside_changes_nothing(data, fields):
    target = json.dumps(document := {"spec": fields, **fields}).encode()
    operations = data.draw(_patches(document))

    def outcome(*last):
        try:
            patched = Patches(ROOMY).apply(encoded(*operations, *last), target)
        except PatchError as error:
            return str(error)
        return patched and text_of(json.loads(patched))

    assert outcome() == outcome(op("replace", "", None))  # This one does nothing, but has it all read.


def test_a_field_that_the_patch_does_not_name_keeps_its_bytes():
    kept = b'{"z": "\\u003c", "a": 1}'
    target = b'{"spec":{"kept":%b,"size":1},"status":%b}' % (kept, kept)
    patched = Patches(ROOMY).apply(encoded(op("add", "/spec/size", 2)), target)
    assert patched == target.replace(b'"size":1', b'"size":2')


@pytest.mark.parametrize("path", ["", "/spec", "/spec/nested", "/spec/nested/inner"])
def test_an_equal_value_in_another_spelling_is_no_change(path):
    value = document = {"spec": {"nested": {"inner": {"z": "é", "a": 1}}}}
    for key in path.split("/")[1:]:
        value = value[key]
    assert Patches(ROOMY).apply(encoded(op("replace", path, value)), json.dumps(document).encode()) is None
