"""Registration: telling the API server which writes to send to the proxy.

`subscriptions` works out what each namespace needs. `packing` turns that into entries that fit one webhook
configuration, `entries` spells them out, and `writer` stores them. `controller` drives these steps, and knows
when a route is enforced.
"""
