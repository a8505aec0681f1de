"""A route file means what it meant to 0.1.0 and 0.2.0, which read YAML by PyYAML's rules."""

import pytest

from proxy.manifests.documents import FileError
from proxy.manifests.stored import read_route_files


def read(path, is_valid=lambda value: True):
    def use(documents):
        for each in documents:
            if not is_valid(each.body["v"]):
                raise FileError(f"{each}: v: is not valid")
        return [each.body["v"] for each in documents]

    warnings = []
    return read_route_files(path, use, warnings.append), warnings


@pytest.mark.parametrize(
    ("written", "meaning", "warning"),
    [
        ("y", "y", 'line 2, column 4: read as "y", where kubectl and `check` read true'),
        ("{n: a}", {"n": "a"}, 'line 2, column 5: read as "n", where kubectl and `check` read false'),
        ("{yes: a}", {"True": "a"}, 'read as "True", where kubectl and `check` read "true"'),
        ("{1.0: a}", {"1.0": "a"}, 'read as "1.0", where kubectl and `check` read "1"'),
        ("{null: a}", {"None": "a"}, "a key cannot be null"),
        *((word, word, f'read as "{word}"') for word in ("1e3", "1e+06", "3e-1", "1.5e3", "08", "0o17")),
        ("{.nan: a}", {"nan": "a"}, "JSON has no number .nan"),
        ("22:22", 1342, "read as 1342"),
        ("! 12", 12, "read as 12"),
        ("!!binary aGk=", b"hi", 'read as "binary data"'),
        ("{a: 1, <<: {a: 2, b: 3}}", {"a": 1, "b": 3}, "kubectl would let `<<` replace 'a'"),
        ("[a?b]", ["a?b"], "kubectl needs quotes"),
        (r'"a\/b"', "a/b", "write `/`"),
    ],
)
def test_a_stored_file_keeps_its_meaning_with_a_warning(tmp_path, written, meaning, warning):
    (file := tmp_path / "a.yaml").write_text(f"kind: A\nv: {written}")
    values, warnings = read(file)
    assert values == [meaning]
    assert warnings[0].startswith(f"{file}: line 2, ")
    assert warning in warnings[0]


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        (
            "kind: A\nv: [yes, 0644, 1.0, 2024-01-02, 'y', {80: =}]",
            [True, 420, 1, "2024-01-02", "y", {"80": "="}],
        ),
        ("kind: A\nv: |\n  a", "a"),
        ("--- {kind: A, v: 1}", 1),
        (r'{"kind": "A", "v": "\ud83d\ude42 \/"}', "🙂 /"),
    ],
)
def test_other_stored_files_need_no_warning(tmp_path, text, meaning):
    (tmp_path / "a.yaml").write_text(text)
    assert read(tmp_path) == ([meaning], [])


def test_a_file_that_no_earlier_release_took_is_read_as_kubectl_does_and_leaves_the_others_alone(tmp_path):
    (tmp_path / "a.yaml").write_text("kind: A\nv: {y: 1}")
    (tmp_path / "b.yaml").write_text("kind: A\nv: 1e1")
    (tmp_path / "c.json").write_text('{"kind": "A", "v": 1}{"kind": "A", "v": 2}')
    values, warnings = read(tmp_path, lambda value: not isinstance(value, str))
    assert values == [{"y": 1}, 10, 1, 2]
    assert [each.partition(": ")[0] for each in warnings] == [str(tmp_path / f"{each}.yaml") for each in "ab"]
    assert warnings[1].endswith("so this whole file is read by kubectl's rules")
    with pytest.raises(FileError, match=r"b\.yaml: .* v: is not valid"):
        read(tmp_path, lambda value: isinstance(value, dict))
