"""Whether a route's backend works: the condition BackendHealthy.

There are two kinds of evidence. The leader's `probes` show whether a backend can be reached and trusted, also
with no traffic. Each replica's `calls` show how it answers. `condition` weighs the two, and the leader writes
the result with the rest of the route's status.
"""
