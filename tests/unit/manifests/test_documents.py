"""Files as people save them, and files that must be refused."""

import io
import json

import pytest
import yaml

from proxy.manifests import documents
from proxy.manifests.documents import FileError, read_stream
from proxy.manifests.yaml_syntax import MAX_DEPTH, to_yaml
from tests.support.commands import FIXTURES, configuration, native, run


def objects(text):
    return list(yaml.safe_load_all(text))


def listed(text):
    return {"apiVersion": "v1", "kind": "List", "items": objects(text)}


def dumped(body):
    """PyYAML leaves out the quotes that kubectl needs around `y`."""
    return yaml.safe_dump(body, sort_keys=False).replace(": y\n", ": 'y'\n")


def with_anchors(text):
    """Equal values become one object, which PyYAML writes once and then refers to."""
    seen = {}

    def shared(value):
        if isinstance(value, dict):
            value = {key: shared(each) for key, each in value.items()}
        elif isinstance(value, list):
            value = [shared(each) for each in value]
        return seen.setdefault(json.dumps(value), value)

    written = dumped(shared(listed(text)))
    assert "*id001" in written
    return written


def exported(text):
    body = listed(text)
    for item in body["items"]:
        item["metadata"] |= {"creationTimestamp": None, "uid": "1", "labels": {}, "finalizers": ["🙂"]}
    return json.dumps(body, indent=4)


FORMS = {
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "byte order mark": lambda text: "\ufeff" + text,
    "UTF-16": lambda text: text.encode("utf-16"),
    "comments": lambda text: text.replace("\n", "  # größer\n# note\n"),
    "empty documents": lambda text: f"---\n# Source: empty.yaml\n---\n{text}---\n---\n...\n",
    "no last newline": str.rstrip,
    "anchors": with_anchors,
    "List": lambda text: dumped(listed(text)),
    "JSON": lambda text: json.dumps(listed(text), separators=(",", ":")),
    "JSON with tabs": lambda text: "\ufeff" + json.dumps(listed(text), indent="\t"),
    "export": exported,
}


def read(data):
    return [each.body for each in read_stream(io.BytesIO(data.encode()), "a.yaml", print)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("command", "fixture"), [("import", "operator.yaml"), ("check", "route.yaml")])
def test_every_form_of_a_file_gives_the_same_result(command, fixture, form):
    text = (FIXTURES / fixture).read_text()
    clean = run(command, "-n", "team-a", stdin=text)
    assert clean.status == 0
    assert run(command, "-n", "team-a", stdin=FORMS[form](text)) == clean


def test_a_directory_gives_its_manifests_and_nothing_else(tmp_path):
    (tmp_path / "route.yml").write_text((FIXTURES / "route.yaml").read_text())
    (tmp_path / "README.md").write_text("`not YAML`")
    (tmp_path / ".#route.yml").write_text("`an editor's lock`")
    assert run("check", tmp_path) == (0, "route team-a/shop is valid\n", "")


def test_a_key_may_override_a_merged_one_wherever_the_anchor_stands():
    text = "kind: A\nx: {deep: {first: &a {p: 1}, second: &b {<<: *a, p: 2}}}\nz: {<<: *b, q: 3}\n"
    (body,) = read(text)
    assert (body["x"]["deep"]["second"], body["z"]) == ({"p": 2}, {"p": 2, "q": 3})


def test_dates_and_keys_are_text():
    assert read("kind: A\nday: 2024-01-02\n80: =\n") == [{"kind": "A", "day": "2024-01-02", "80": "="}]


@pytest.mark.parametrize("word", ["y", "3e-1", "0o17"])
def test_check_refuses_a_label_that_kubectl_takes_for_another_type(word):
    route = run("import", "-n=a", stdin=[configuration(native(objectSelector={"matchLabels": {"a": word}}))])
    assert run("check", stdin=route.out).status == 0
    refused = run("check", stdin=route.out.replace(f"'{word}'", word))
    assert refused.status == 1
    assert "matchLabels.a: must be text; in YAML, a word such as y" in refused.err


def test_a_rewritten_stream_means_to_kubectl_what_the_input_did():
    data = "  yes: a\n  b: ! 12\n  c: !local value\n  d: |\n    last line"
    text = f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\ndata:\n{data}"
    (rewritten,) = run("import", "--rewrite", "-n=a", stdin=text).objects
    assert rewritten["data"] == {"true": "a", "b": "12", "c": "value", "d": "last line\n"}


@pytest.mark.parametrize(
    ("labels", "warning"),
    [
        (b"{app: a, app: b}", "line 4, column 45: 'app' is set twice; the later value counts"),
        (b"{app: b\xc2\xa0}", "line 4, column 42: a no-break space (U+00A0) is text to YAML"),
        (b"{app: b} # gr\xf6\xdfer\n", "line 4, column 49: bytes that are not UTF-8 became U+FFFD"),
    ],
)
@pytest.mark.parametrize(("command", "fixture"), [("import", "operator.yaml"), ("check", "route.yaml")])
def test_what_kubectl_takes_without_a_word_is_read_with_a_warning(command, fixture, labels, warning):
    service = b"---\napiVersion: v1\nkind: Service\nmetadata: {name: repeated, labels: %s}\n---\n" % labels
    result = run(command, "-n=team-a", stdin=service + (FIXTURES / fixture).read_bytes())
    assert result.status == 0
    assert f"stdin: {warning}" in result.err


def test_a_tag_runs_no_code():
    assert read("kind: A\nb: !!python/object/apply:os.getcwd []") == [{"kind": "A", "b": []}]


@pytest.mark.parametrize("collection", ["!!set {a}", "!!omap [a: 1]", "!!pairs [a: 1]"])
def test_every_standard_collection_is_read(collection):
    assert len(read(f"kind: A\nb: {collection}")[0]["b"]) == 1


@pytest.mark.parametrize("text", ["a\nb\n", " a\nb", "a \n\tb\n\n", "\n", "a\r\n---\n🙂\x85", "<<", "="])
def test_text_is_written_so_that_it_reads_the_same(text):
    body = {"kind": "A", text: [text]}
    assert read(to_yaml([body])) == [body]


def test_json_escapes_are_read_as_json_reads_them():
    body = {"kind": "A", "emoji": "🙂", "literal": r"\ud83d\ude42"}
    assert read(json.dumps(body)) == [body]


def test_items_of_a_typed_list_take_its_type():
    assert read("{apiVersion: v1, kind: PodList, items: [{}]}") == [{"apiVersion": "v1", "kind": "Pod"}]


@pytest.mark.parametrize("word", ["y", "N", "on", "1e3", "0o17", "1_0", "null", "1.0", ""])
def test_text_that_kubectl_would_read_as_another_type_is_quoted(word):
    assert to_yaml([{"key": word}]) == f"---\nkey: '{word}'\n"


ALIAS_BOMB = "kind: A\nl0: &l0 [a, a]\n" + "".join(
    f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 10)}]\n" for n in range(1, 10)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kind: A\nspec:\n\tb: c", "line 3, column 1: .* such as a tab"),
        ("```yaml\nkind: A\n```", "line 1, column 1: .* such as a tab, `"),
        ("Pulled: a.example/b:1\nDigest: sha256:0\n---\nkind: A", "line 1, .* `helm pull` the chart first"),
        ("kind:\xa0A\nb: c", r"line 1, column 6: a no-break space \(U\+00A0\)"),
        ("kind: A\nb:\xa0c\n\n# d\ne: f", r"line 2, column 3: a no-break space \(U\+00A0\)"),
        ("kind: A\nb:\u202f\n  c: d", "line 2, column 3: a narrow no-break space"),
        (r'{"kind":"A","a":"\ud83d\Ude00"}', "line 1, .* invalid Unicode character escape"),
        ('{\n  // a\n  "kind": "A"\n}', "line 2, column 1: only YAML has comments"),
        ('{"kind": "A", "a": 1e400}', "the number 1e400 is too large"),
        ('{"a":' * 100_000, "nests deeper than 200 levels"),
        ('{"a":' * 201 + "1" + "}" * 201, "nests deeper than 200 levels"),
        ("kind: A\nname: {{ .Values.name }}", "line 2, .* render it first"),
        ("kind: A\n---\nreplicas: 3", "document 2: kind: required"),
        ("kind: List\nitems: 3", "document 1: items: must be a list"),
        ("kind: A\nb: *missing", "line 2, .* undefined alias"),
        ("kind: A\nb: !!bool maybe", "line 2, column 4: 'maybe' is no !!bool"),
        ("kind: \x00", "line 1, column 7: is not YAML or JSON"),
        ("kind: A\nb: &b [*b]", ".* aliases expand to more than 1,000,000 values"),
        (ALIAS_BOMB, ".* aliases expand to more than 1,000,000 values"),
        ("[" * 201 + "]" * 201, ".* nests deeper than 200 levels"),
        (f"a: &a {'[' * 150}{']' * 150}\nb: {'[' * 50}*a{']' * 50}", "line 2, .* nests deeper than 200"),
        ("- " * 100_000, ".* nests deeper than 200 levels"),
        ("[" * 100_000, "line 1, .* nest"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_is_refused_with_its_place_and_cause(text, message):
    with pytest.raises(FileError, match=f"^a.yaml: {message}"):
        read(text)


def test_nesting_up_to_the_limit_is_read():
    lists = MAX_DEPTH - 1
    assert read(f"kind: A\nb: {'[' * lists}{']' * lists}")[0]["kind"] == "A"


def test_a_file_past_the_size_limit_is_refused():
    with pytest.raises(FileError, match="larger than 64 MiB"):
        read_stream(io.BytesIO(bytes(documents.MAX_FILE_BYTES + 1)), "a.yaml", print)
