"""A stored route stays in force: what the first release's CEL runtime accepted still compiles."""

import pytest

from proxy.cel import language
from tests.support.releases.table import RELEASES

REQUEST = {"resource": {}, "uid": "1", "object": {"a-b": 1, "items": [2, 1, 2]}}


@pytest.mark.parametrize(
    "text",
    [
        "'abc'.reverse() == 'cba' && object.items.reverse() == [2, 1, 2]",
        "object.items.sort() == [1, 2, 2] && ['bb', 'a'].sortBy(text, size(text)) == ['a', 'bb']",
        "object.items.distinct() == [2, 1] && [1, 1.0, true].distinct() == [1, true]",
        "object.items.slice(1, 3) == [1, 2] && lists.range(2) == [0, 1]",
        "[[1], [[2]]].flatten() == [1, [2]] && [1, [[2]]].flatten(9) == [1, 2]",
        "object.`a-b` == 1 && rb'\\n' == b'\\\\n' && 0X1F == 31 && 1e400 > 1e308",
        "request.uid != '' && !has(request.unknown)",
        "[1, 'a'][1] == 'a' && [1, 2].sum() == 3.0 && sets.contains([1], [1.0]) && [1].indexOf('a') == -1",
        "['a'].all(sets, sets.contains('a'))",
        "true || duration('soon') > duration('1s') || 'a'.matches('(')",
    ],
)
def test_what_only_the_first_release_accepted_is_still_true(text):
    assert language.evaluate([("stored", text)], REQUEST) is None


def test_whatever_the_first_runtime_compiles_is_not_refused():
    accepted = RELEASES[0].recorded("expressions.yaml")
    assert len(accepted) > 300
    assert {text: problem for text in accepted if (problem := language.problem(text))} == {}
