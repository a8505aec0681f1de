name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    name: The tag and the registry
    runs-on: ubuntu-latest
    timeout-minutes: 5
    steps:
    - uses: actions/checkout@v6
      with:
        persist-credentials: false
    - run: make check-tag TAG="$GITHUB_REF_NAME"
    - if: vars.REGISTRY == ''
      run: |
        echo "::error::Set the repository variable REGISTRY. See docs/internals/development.md#releasing."
        exit 1

  test:
    needs: check
    uses: ./.github/workflows/test.yaml

  kind:
    needs: check
    uses: ./.github/workflows/kind.yaml

  publish:
    needs: [test, kind]
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: write  # The release and its files.
      packages: write  # The image and the chart.
      id-token: write  # These two sign and store the provenance.
      attestations: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
    - uses: actions/checkout@v6
      with:
        persist-credentials: false
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
    - name: Name the image after the repository
      run: |
        echo "IMAGE=$REGISTRY/${GITHUB_REPOSITORY,,}" >> "$GITHUB_ENV"
        echo "VERSION=${GITHUB_REF_NAME#v}" >> "$GITHUB_ENV"
    - uses: docker/setup-qemu-action@v4
    - uses: docker/setup-buildx-action@v4
    - uses: docker/login-action@v4
      with:
        registry: ${{ vars.REGISTRY }}
        username: ${{ secrets.REGISTRY_USERNAME || github.actor }}
        password: ${{ secrets.REGISTRY_PASSWORD || github.token }}
    - id: image
      uses: docker/build-push-action@v7
      with:
        context: .
        file: deploy/Dockerfile
        platforms: linux/amd64,linux/arm64
        tags: ${{ env.IMAGE }}:${{ env.VERSION }}
        labels: |
          org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
          org.opencontainers.image.revision=${{ github.sha }}
          org.opencontainers.image.version=${{ env.VERSION }}
        sbom: true
        provenance: mode=max
        push: true
    - run: make dist IMAGE="$IMAGE" DIGEST="$DIGEST"
      env:
        DIGEST: ${{ steps.image.outputs.digest }}
    - uses: actions/attest-build-provenance@v3
      with:
        subject-name: ${{ env.IMAGE }}
        subject-digest: ${{ steps.image.outputs.digest }}
        push-to-registry: true
    - uses: actions/attest-build-provenance@v3
      with:
        subject-checksums: dist/SHA256SUMS
    - run: helm push "dist/webhook-proxy-$VERSION.tgz" "oci://$IMAGE/charts"
    - name: Publish the release
      run: >-
        gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
        --notes "Read [the upgrade notes]($GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/docs/upgrading.md) first."
      env:
        GH_TOKEN: ${{ github.token }}
