# From the repository's root: docker build -f deploy/Dockerfile -t REGISTRY/webhook-proxy:VERSION .
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml README.md .ci/constraints.txt ./
COPY proxy proxy
# The dependencies are held to the versions that the tests ran with. The installer does not go into the image.
# Bytecode must not depend on the files' times: some builders round those, and each start would compile anew.
RUN python -m venv /opt/webhook-proxy \
 && /opt/webhook-proxy/bin/pip install --no-cache-dir --no-compile --constraint constraints.txt '.[otel]' \
 && /opt/webhook-proxy/bin/pip uninstall --yes setuptools pip \
 && python -m compileall -q -f --invalidation-mode=unchecked-hash /opt/webhook-proxy/lib

FROM ${BASE}
COPY --from=build /opt/webhook-proxy /opt/webhook-proxy
ENV PATH=/opt/webhook-proxy/bin:${PATH}
# The user is not in /etc/passwd, and the Kubernetes client cannot be imported without a home directory.
ENV HOME=/
# A number, because the kubelet cannot check runAsNonRoot against a name.
USER 65532:65532
EXPOSE 9443 8080 8443
ENTRYPOINT ["webhook-proxy"]
CMD ["serve"]
