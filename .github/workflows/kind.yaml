name: kind

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  kind:
    name: The image and the chart on kind
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
    - uses: actions/checkout@v6
      with:
        persist-credentials: false
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
        cache: pip
        cache-dependency-path: .ci/constraints.txt
    - run: make test-image ENGINE=docker
    - uses: helm/kind-action@v1
      with:
        cluster_name: smoke
    - run: kind load docker-image webhook-proxy:test --name smoke
    - run: make smoke CONTEXT=kind-smoke IMAGE=webhook-proxy:test
    - name: Show what went wrong
      if: failure()
      run: |
        kubectl get pods,webhookroutes,events --all-namespaces
        kubectl --namespace webhook-proxy logs --selector app.kubernetes.io/name=webhook-proxy --tail 200 --prefix
