"""nginx as a keep-alive TLS reverse proxy: the least that one hop can cost."""

import socket
from contextlib import contextmanager

from tests.support.certificates import identity
from tests.support.client import Client
from tests.support.process import Process

# One process, like the proxy. It verifies the backend, and neither logs nor writes a body to disk.
_CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
events {{ worker_connections 1024; }}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp;
    fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    client_max_body_size 8m;
    client_body_buffer_size 2m;
    keepalive_requests 1000000;
    upstream backend {{
        server {tenant.address}:{tenant.port};
        keepalive 64;
        keepalive_requests 1000000;
    }}
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_protocols TLSv1.3;
        ssl_certificate tls.crt;
        ssl_certificate_key tls.key;
        location / {{
            proxy_pass https://backend;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_ssl_protocols TLSv1.3;
            proxy_ssl_verify on;
            proxy_ssl_name {tenant.hostname};
            proxy_ssl_trusted_certificate backend-ca.crt;
        }}
    }}
}}
"""


@contextmanager
def nginx(directory, tenant):
    """Yields the process, in front of the tenant's backend, and a client for it."""
    serving = identity("127.0.0.1")
    serving.write(directory)
    (directory / "backend-ca.crt").write_bytes(tenant.identity.ca)
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    (directory / "nginx.conf").write_text(_CONFIGURATION.format(tenant=tenant, port=port))
    command = ["nginx", "-p", directory, "-c", "nginx.conf", "-e", "stderr"]
    with Process(command, directory / "log") as process, Client("127.0.0.1", port, ca=serving.ca) as client:
        process.wait_until(lambda: client.get("/counts").ok())
        yield process, client
