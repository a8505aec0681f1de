"""Every link into the manual leads somewhere: from its pages, from the source and from released alerts."""

import re
from urllib.parse import unquote

import pytest
import yaml

from tests.support.manual import FENCE, PAGES
from tests.support.tools import ROOT

# The alerts of 0.2.0 link to these sections of docs/runbook.md. Those of 0.1.0 have no links.
RELEASED_ALERTS = (
    "Down CanaryFailing CanaryIntermittent CanaryNotRunning NamespaceBypassed ReviewErrors ConversionFailing "
    "ConversionContested NoLeader RegistrationStale RegistrationAmended SourceStale CertificateExpiring "
    "Saturated BackendFailing BackendFailingOpen BackendBreakerOpen BackendSlow"
)


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def links(page):
    found = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [link for link in found if not re.match(r"\w+:", link)]


def resolves(link, page=ROOT / "README.md"):
    path, _, anchor = unquote(link).partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchors(target).count(anchor) == 1)


@pytest.mark.parametrize("name", PAGES)
def test_each_link_leads_to_one_file_or_heading(name):
    assert [link for link in links(PAGES[name]) if not resolves(link, PAGES[name])] == []


def test_the_readme_links_to_every_page():
    linked = {link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert {name for name in PAGES if name.startswith("docs/")} <= linked


def test_every_page_that_another_file_names_exists():
    """A release's recording is left out, since it names the pages that existed then."""
    patterns = [
        "Makefile",
        "*.toml",
        ".ci/*",
        ".github/**/*",
        "crds/*",
        "deploy/**/*",
        "proxy/**/*.py",
        "tests/**/*.py",
    ]
    files = [file for pattern in patterns for file in ROOT.glob(pattern) if file.is_file()]
    mentions = {
        (file.relative_to(ROOT).as_posix(), link)
        for file in files
        for link in re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", file.read_text())
    }
    assert mentions
    assert {(file, link) for file, link in mentions if not resolves(link)} == set()


def test_the_links_of_released_alerts_still_lead_to_the_runbook():
    released = {f"webhookproxy{name.lower()}" for name in RELEASED_ALERTS.split()}
    assert released <= set(anchors(ROOT / "docs/runbook.md"))


def test_the_runbook_gives_each_alerts_severity_and_delay():
    groups = yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())["groups"]
    rules = [rule for group in groups for rule in group["rules"]]
    assert re.findall(r"^### (\w+)\n\n(\w+) after (\w+):", (ROOT / "docs/runbook.md").read_text(), re.M) == [
        (rule["alert"], rule["labels"]["severity"].title(), rule["for"]) for rule in rules
    ]


@pytest.mark.parametrize("name", PAGES)
def test_each_file_of_the_repository_that_a_page_names_exists(name):
    named = re.findall(r"`((?:proxy|tests|deploy|crds|\.ci|\.github)/[\w./-]*)`", prose(PAGES[name]))
    assert [path for path in named if not (ROOT / path).exists()] == []
