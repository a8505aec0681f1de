import pytest

from proxy.model import crd
from tests.scripts.generate import FILES
from tests.support.tools import ROOT


@pytest.mark.parametrize("path", FILES)
def test_a_generated_file_is_current(path):
    assert (ROOT / path).read_text() == FILES[path](), "run `make generate`"


def fields(node, path=""):
    for name, field in node.get("items", node).get("properties", {}).items():
        yield f"{path}.{name}", field
        yield from fields(field, f"{path}.{name}")


def test_every_field_of_the_crd_has_a_description():
    # The API server refuses a description on metadata.
    assert [path for path, field in fields(crd.schema()) if not field.get("description")] == [".metadata"]
