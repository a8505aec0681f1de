"""A webhook server that denies what is named `forbidden`: `python backend.py HOST CERTIFICATE_DIRECTORY`."""

import ssl
import sys

from aiohttp import web


async def validate(request):
    review = await request.json()
    asked = review.pop("request")
    verdict = {"allowed": asked["name"] != "forbidden", "status": {"message": "that name is forbidden"}}
    return web.json_response(review | {"response": {"uid": asked["uid"], **verdict}})


if __name__ == "__main__":
    host, directory = sys.argv[1:]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{directory}/tls.crt", f"{directory}/tls.key")
    app = web.Application()
    app.router.add_post("/validate", validate)
    web.run_app(app, host=host, port=8443, ssl_context=context)
