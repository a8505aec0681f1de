"""Builds the files of a release: `make dist`."""

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from proxy import __version__
from tests.support import chart
from tests.support.tools import ROOT, tool


def run(*command, **options):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **options)


def package_chart(output, image, scratch):
    """It names the image by tag. A digest would silently win over the `image.tag` that a user sets."""
    copy = shutil.copytree(chart.CHART, scratch / "chart")
    before, found, after = (copy / "values.yaml").read_text().partition("\n  repository: webhook-proxy\n")
    assert found, "values.yaml has another default for image.repository"
    (copy / "values.yaml").write_text(f"{before}\n  repository: {image}\n{after}")
    run(tool("helm"), "package", copy, "--destination", output)


def write_install(output, image, digest):
    values = {"createNamespace": True, "image": {"repository": image, "digest": digest}}
    (output / "install.yaml").write_text(chart.template(values))


def write_sbom(output, scratch):
    """The wheel and its dependencies, at the versions that the image has."""
    (wheel,) = output.glob("*.whl")
    install = [sys.executable, "-m", "pip", "install", "--no-compile", "--target", scratch / "installed"]
    run(*install, "--constraint", ROOT / ".ci/constraints.txt", f"{wheel}[otel]")
    scan = [tool("syft"), "scan", f"dir:{scratch / 'installed'}", "--quiet"]
    scan += ["--source-name=webhook-proxy", f"--source-version={__version__}"]
    scan += [f"--output=spdx-json={output}/webhook-proxy-{__version__}.spdx.json"]
    run(*scan, env=os.environ | {"SYFT_CHECK_FOR_APP_UPDATE": "false"})


def write_checksums(output):
    lines = [
        f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in sorted(output.iterdir())
    ]
    (output / "SHA256SUMS").write_text("".join(lines))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=ROOT / "dist", help="An empty or new directory.")
    parser.add_argument("--image", default="webhook-proxy", help="The image's repository.")
    parser.add_argument("--digest", default="", help="The image's digest, for install.yaml.")
    given = parser.parse_args()
    output = given.output.resolve()
    output.mkdir(exist_ok=True)
    if any(output.iterdir()):
        parser.error(f"{output} is not empty, and all that it holds would be published")
    with tempfile.TemporaryDirectory() as scratch:
        write_install(output, given.image, given.digest)
        package_chart(output, given.image, Path(scratch))
        run(sys.executable, "-m", "build", "--outdir", output, ROOT)  # The wheel is built from the sdist.
        write_sbom(output, Path(scratch))
    write_checksums(output)
    print((output / "SHA256SUMS").read_text(), end="")


if __name__ == "__main__":
    main()
