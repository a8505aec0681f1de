"""`webhook-proxy import --rewrite`: an install stream in, the tenant's part and the administrator's out."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from proxy.manifests.documents import one_line
from proxy.manifests.objects import served_by
from proxy.runtime.errors import CommandError
from proxy.tools.importer.command import Source, outcome, print_notes, print_objects, reading, require_room
from proxy.tools.importer.importer import Destination
from proxy.tools.importer.rewrite.grants import Subject
from proxy.tools.importer.rewrite.split import rewrite


def print_stream(
    source: Source,
    destination: Destination,
    admin_output: Path | None,
    tenants: list[tuple[str, str]],
    aggregate: bool,
) -> None:
    """`tenants` are the kinds and names of those who apply the stream, if they are known."""
    namespace = destination.namespace
    subjects = [Subject(kind, name, namespace if kind == "ServiceAccount" else "") for kind, name in tenants]
    with reading(source, destination) as (documents, catalog):
        if not documents:
            raise CommandError("the input holds no objects")
        inputs = {*source.files, *source.crd_files, *(each.file for each in documents)}
        if admin_output and os.path.realpath(admin_output) in map(os.path.realpath, inputs):
            raise CommandError(f"{admin_output} is also an input; choose another --admin-output")
        defined = frozenset(each.group for each in served_by(documents))
        catalog = replace(catalog, for_tenant=True, defined_groups=defined)
        rewritten = rewrite(documents, destination, catalog, subjects, aggregate)
    print_notes(rewritten.notes)
    require_room(rewritten.imported, destination, catalog)

    count = len(rewritten.admin_file.manifests())
    with _replacing(admin_output, rewritten.admin_file.text()) if admin_output else nullcontext():
        print_objects(rewritten.tenant)
    where = f"wrote them to {admin_output}" if admin_output else "--admin-output FILE writes them"
    print(outcome(rewritten.imported), file=sys.stderr)
    print(one_line(f"objects that an administrator must apply first: {count}; {where}"), file=sys.stderr)


@contextmanager
def _replacing(path: Path, text: str) -> Iterator[None]:
    """Once the block succeeds, the file holds all of the text. After any error it is as it was."""
    try:
        if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
            path.write_text(text, encoding="utf-8")
            yield
            return
        target = Path(os.path.realpath(path))
        with TemporaryDirectory(dir=target.parent, prefix=".") as directory:
            draft = Path(directory, target.name)
            draft.write_text(text, encoding="utf-8")
            yield
            draft.replace(target)
    except OSError as error:
        raise CommandError(one_line(f"{path}: {error.strerror}")) from None
