"""kubectl is the oracle for what a file means. With `--local` it needs no cluster."""

import io
import json
import random
import socket
import subprocess

import pytest

from proxy.manifests.documents import FileError, read_stream
from proxy.manifests.yaml_syntax import to_yaml
from tests.support.tools import tool

pytestmark = pytest.mark.control_plane  # Not for the API server, but kubectl is installed with it.

REFUSED = "refused"
HEAD = "apiVersion: a.example/v1\nkind: A\nmetadata: {name: a}\n"
JSON = '{"apiVersion": "a.example/v1", "kind": "A", "metadata": {"name": "a"}, "v": %s}'

VALUES = [
    *("y", "N", "oFF", "~", "", "=", "<<", "22:22", "2024-01-02", "2001-12-14t21:59:43.10-05:00", "٣e+٣"),
    *("! 12", "!local value", "!local {a: 1}", "!!str 1", "!!int '12'", "!!float 1", "!!bool y", "!!null ''"),
    *("!!set {a}", "!!omap [a: 1]", "!!binary aGk=", "!!binary /w==", "'y'", r'"a\\/b"', "a?b", "a\xa0b"),
    *("{yes: a}", "{True: a}", "{n: a}", "{010: a, 0x10: b, 2024-01-02: c}", "{a: 1, a: 2}", "{on: 1, y: 2}"),
    "{1.0: a, 1.10: b, 1e6: c, 0.0: d, 1234567.0: e, 1e-5: f, 123456789.5: g}",
    *("{a: 1, <<: {a: 2}}", "{<<: {a: 2}, a: 1}", "{<<: [{a: 1}, {a: 2}]}", "{<<: {a: 1}, <<: {a: 2}}"),
    *("{'<<': {a: 1}}", "{!!merge <<: {a: 1}}", "[&a {b: 1}, *a, &a 2, *a]", "|\r\n  a\r\n  b\r"),
]
BAD_VALUES = [".inf", ".NaN", "{~: 1}", "{[a]: 1}", "{<<: ~}", "[a?b]", r'"a\/b"', r'"\ud83d\ude42"']
BAD_VALUES += ["!!int 1.0", "!!int true", "!!null a", "!!binary '*'", "*missing"]
JSON_VALUES = [r'"\ud83d\Ude00"', r'"\ud83d"', r'"\/\ud83d\ude00"', '"\x7f\x85"', '{"a": 1, "a": 2}', "[1,]"]
JSON_VALUES += ["[1.0, 1e3, -0, 12345678901234567890123]", "1e400", json.dumps({"k" * 2000: 1})]
FILES = {
    "values": "---\n".join(f"{HEAD}v: {each}\n" for each in VALUES),
    **{each: f"{HEAD}v: {each}\n" for each in BAD_VALUES},
    **{f"JSON {each[:30]}": JSON % each for each in JSON_VALUES},
    "a block at the very end": f"{HEAD}v: |\n  a",
    "a folded block at the very end": f"{HEAD}v: >+\n  a\n  b\n  ",
    "a directive": f"%YAML 1.1\n---\n{HEAD}",
    "an object on the separator's line": f"{HEAD}--- {JSON % 1}",
    "separators": f"{HEAD}---#a\n{HEAD}--- # b\n{HEAD}--- \t\r\n{HEAD}...\n---\n",
    "joined files with byte order marks": f"\ufeff{HEAD}---\n\ufeff{HEAD}",
    "joined JSON": f"{JSON % 1}{JSON % 2}\n{JSON % 3}",
    "JSON and then YAML": f"{JSON % 1}\n---\n{HEAD}v: y",
    "Helm's remarks": f"Pulled: a.example/b:1\nDigest: sha256:0\n---\n{HEAD}",
    **{encoding: f"{HEAD}v: größer".encode(encoding) for encoding in ("cp1252", "utf-16", "utf-8-sig")},
}


def by_kubectl(data):
    with socket.socket() as nobody:  # Its default server is a port that somebody else may have.
        nobody.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{nobody.getsockname()[1]}"
        command = [tool("kubectl"), "--kubeconfig=/dev/null", f"--server={server}"]
        command += ["label", "--local", "--filename=-", "a=b", "--output=jsonpath-as-json={@}"]
        done = subprocess.run(command, input=data, capture_output=True, timeout=60, check=False)
    if done.returncode:
        return REFUSED
    printed = json.loads(b"[%s]" % done.stdout.replace(b"\n]\n[\n", b"],["), parse_int=go_number)
    return json.dumps([each.get("v") for (each,) in printed], sort_keys=True, indent=0)


def go_number(text):
    """Go writes a large float with no exponent."""
    return int(text) if -(2**63) <= int(text) < 2**63 else float(text)


def by_us(data):
    try:
        documents = read_stream(io.BytesIO(data), "a.yaml", lambda _: None)
    except FileError:
        return REFUSED
    return json.dumps([each.body.get("v") for each in documents], sort_keys=True, indent=0)


def number_like_words():
    generator = random.Random(1)
    words = {
        "".join(generator.choices("0001789__..+-eExXoOB:f", k=generator.randint(2, 6))) for _ in range(9999)
    }
    edges = [str(sign * 2**bits + step) for sign in (1, -1) for bits in (53, 63, 64) for step in (-1, 0, 1)]
    edges += ["0b11", "0x" + "f" * 16, "0x" + "f" * 17, "0" + "7" * 30, "1.234567890123456789e18", "1e400"]
    return sorted(word for word in words if ":" not in (word[0], word[-1])) + edges


@pytest.mark.parametrize("name", FILES)
def test_a_file_means_what_it_means_to_kubectl(name):
    data = FILES[name].encode() if isinstance(FILES[name], str) else FILES[name]
    assert by_us(data) == by_kubectl(data)


def test_the_files_that_should_be_read_are_not_all_refused_alike():
    assert len(json.loads(by_us(FILES["values"].encode()))) == len(VALUES)


def test_a_word_is_a_number_where_it_is_one_to_kubectl():
    data = (f"{HEAD}v:\n" + "".join(f"- {word}\n" for word in number_like_words())).encode()
    assert by_us(data) == by_kubectl(data) != REFUSED


def test_kubectl_reads_what_is_written_as_the_same_text():
    texts = [*number_like_words(), *VALUES, *BAD_VALUES, "0b-1", "a\n---\nb\n", "a\x85b\n\u2028c"]
    value = [texts, [[each] for each in texts], dict.fromkeys(texts, 1)]
    written = to_yaml([json.loads(JSON % json.dumps(value))])
    assert json.loads(by_kubectl(written.encode())) == [value]
