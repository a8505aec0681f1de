"""The flags and variables of `serve`."""

import argparse
import re
import subprocess

import pytest

from proxy.cli import serve
from proxy.model.messages import CommandError
from proxy.runtime import settings
from tests.support.proxy import COMMAND
from tests.support.tools import ROOT


def read(*flags):
    parser = argparse.ArgumentParser()
    serve.configure(parser)
    return serve.read(parser.parse_args(flags))


def test_a_variable_sets_a_flag_and_the_flag_wins(monkeypatch):
    monkeypatch.setenv("WEBHOOK_PROXY_PORT", "1000")
    monkeypatch.setenv("WEBHOOK_PROXY_METRICS_PORT", "2000")
    monkeypatch.setenv("WEBHOOK_PROXY_REUSE_PORT", "true")
    chosen = read("--port", "3000")
    assert (chosen.port, chosen.metrics_port, chosen.reuse_port) == (3000, 2000, True)


def test_a_repeatable_flag_is_words_in_its_variable(monkeypatch):
    flags = read("--conversion", "a.x.io=home,*", "--conversion", "b.x.io=home").policy().opt_ins
    monkeypatch.setenv("WEBHOOK_PROXY_CONVERSION", "a.x.io=home,*\n b.x.io=home")
    assert read().policy().opt_ins == flags
    assert (flags["a.x.io"].allows("any"), flags["b.x.io"].allows("any")) == (True, False)


def test_the_proxys_own_namespace_is_never_routed():
    policy = read("--namespace=own", "--exclude-namespace=more").policy()
    assert [policy.for_namespace(name).routed for name in ("own", "more", "other")] == [False, False, True]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--port=70000", "--port: Input should be less than or equal to 65535"),
        ("--max-calls=0", "--max-calls: Input should be greater"),
        ("--max-patch-share=nan", "--max-patch-share: "),
        ("--conversion=orders", "--conversion: 'orders' is not CRD=NAMESPACE"),
        ("--conversion=a.x.io=*", "cannot be *"),
        ("--conversion=a.x.io=one --conversion=a.x.io=two", "the CRD 'a.x.io' appears twice"),
        ("--exclude-namespace=a,b", "--exclude-namespace: 'a,b' does not match"),
        ("--exclude-resource=pods/exec", "--exclude-resource: 'pods/exec' does not match"),
        ("--allow-caller=10.0.0.0/33", "--allow-caller: '10.0.0.0/33' is not an address"),
        ("--routes=r", "--routes needs --tls-cert and --tls-key"),
        ("--tls-cert=c", "needs --tls-cert and --tls-key"),
        ("--routes=r --kubeconfig=k", "cannot go with --kubeconfig"),
        ("--client-ca=c --conversion=a.x.io=home", "--client-ca cannot go with --conversion"),
        ("--secure-metrics-port=9443", "--secure-metrics-port must differ from --port and --metrics-port"),
        ("--port=8080", "--port and --metrics-port must differ"),
    ],
)
def test_a_bad_flag_is_named(flags, message):
    with pytest.raises(CommandError, match=re.escape(message)):
        read(*flags.split())


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("WEBHOOK_PROXY_PORT", "tcp://127.0.0.1:9443")
    with pytest.raises(CommandError, match=r"^WEBHOOK_PROXY_PORT: "):
        read()


@pytest.mark.parametrize("content", [None, "", "[1]", "a: b: c", "current-context: gone\ncontexts: []"])
@pytest.mark.parametrize("command", ["serve --host=127.0.0.1 --port=0 --metrics-port=0", "release a.x.io"])
def test_a_bad_kubeconfig_is_one_line(tmp_path, command, content):
    file = tmp_path / "kubeconfig"
    if content is not None:
        file.write_text(content)
    done = subprocess.run([COMMAND, *command.split(), "--kubeconfig", file], capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, f"cannot use kubeconfig {file}: " in line) == (1, True)


def test_the_reference_lists_every_flag_with_its_default():
    section = (ROOT / "docs/reference/commands.md").read_text().split("\n## serve\n")[1].split("\n## ")[0]
    documented = dict(re.findall(r"^\| `(--[-a-z]+)[^|]*\| ([^|]*?) ?\|", section, re.M))
    defaults = {serve.flag(name): field.default for name, field in settings.Settings.model_fields.items()}
    assert documented == {flag: f"`{default}`" if default else "" for flag, default in defaults.items()}
