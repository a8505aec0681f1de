"""Each module has one proxy on route files. A module's FLAGS, if it has any, are that proxy's flags."""

from contextlib import ExitStack

import pytest

from tests.support.manifests import webhook
from tests.support.site import Site


@pytest.fixture(scope="module")
def site(request, tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site"), *getattr(request.module, "FLAGS", ())) as site:
        yield site


@pytest.fixture
def team(site):
    yield site.team()
    site.proxy.assert_no_traceback()


@pytest.fixture(scope="module")
def neighbour(site):
    """A team whose backend is healthy, and denies everything with 403."""
    return site.team().serve(validating=[webhook("/deny")])


@pytest.fixture
def new_site(tmp_path_factory):
    """Makes proxies that a test may break or stop."""
    with ExitStack() as stack:
        yield lambda *flags: stack.enter_context(Site(tmp_path_factory.mktemp("site"), *flags))
