import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.model import wire

# One size for each way in which the depth is tested.
SIZES = [0, 20_000, 600_000]
DECODERS = {"skipped": msgspec.json.Decoder(msgspec.Raw), "built": wire.verbatim}


def is_refused(decoder, data):
    try:
        wire.decode(decoder, data)
    except wire.MalformedError as error:
        assert f"deeper than {wire.MAX_DEPTH}" in str(error)
        return True
    return False


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize(("opening", "closing"), [(b"[", b"]"), (b'{"a":', b"}")], ids=["lists", "maps"])
def test_the_stated_depth_is_exact(size, decoder, opening, closing):
    depths = [1, 249, 251, wire.MAX_DEPTH, wire.MAX_DEPTH + 1, 900, 9_000, 200_000]
    documents = {depth: (opening * depth + b"0" + closing * depth).ljust(size) for depth in depths}
    assert [depth for depth in depths if is_refused(DECODERS[decoder], documents[depth])] == depths[4:]


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.text('[]{}"\\a', max_size=12), st.integers(-2, 2), st.sampled_from(SIZES[:2]))
def test_brackets_and_quotes_in_strings_neither_add_depth_nor_hide_it(text, excess, size):
    depth = wire.MAX_DEPTH + excess
    data = (f"[{json.dumps(text)}," * depth + "0" + "]" * depth).encode().ljust(size)
    assert is_refused(wire.verbatim, data) == (excess > 0)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("start", [b"]" * 20_000, b"0]", b"0,", b'"', b"\xff"])
def test_broken_json_cannot_lead_the_parser_past_the_limit(size, start):
    with pytest.raises(wire.MalformedError):
        wire.decode(wire.verbatim, (start + b"[" * 20_000).ljust(size))


@pytest.mark.parametrize("size", SIZES)
def test_size_changes_neither_a_value_nor_an_error(size):
    decoder = msgspec.json.Decoder(dict[str, float])
    assert wire.decode(decoder, b'{"a": 1.5}'.ljust(size)) == {"a": 1.5}
    with pytest.raises(wire.MalformedError, match=r"\(byte 6\)"):
        wire.decode(decoder, b'{"a": x}'.ljust(size))
