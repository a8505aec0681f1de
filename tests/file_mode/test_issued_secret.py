from tests.support.issued import ISSUED, identity_in, issued_earlier
from tests.support.manifests import unique, webhook
from tests.support.site import failure_in


def test_on_files_a_route_with_issue_certificate_trusts_the_secret_in_the_files(site):
    secret = issued_earlier(namespace := unique("team"), days=0)
    team = site.team(namespace, identity_in(secret))
    route = team.route(backend=ISSUED, validating=[webhook("/deny")])
    assert f"the files need a Secret {namespace}/" in failure_in(team.apply(route).validate())
    assert "denied by the backend" in failure_in(team.apply(route, secret).validate(), 403)
