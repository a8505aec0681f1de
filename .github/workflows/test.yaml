name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    name: Kubernetes ${{ matrix.kubernetes }}, Python ${{ matrix.python }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
        - {kubernetes: "1.30", python: "3.11"}
        - {kubernetes: "1.34", python: "3.15"}
    steps:
    - uses: actions/checkout@v6
      with:
        persist-credentials: false
        fetch-depth: 0  # The upgrade test runs earlier releases from history.
    - uses: actions/setup-python@v6
      with:
        python-version: ${{ matrix.python }}
        cache: pip
        cache-dependency-path: .ci/constraints.txt
    - run: make test
      env:
        KUBERNETES_VERSION: ${{ matrix.kubernetes }}
