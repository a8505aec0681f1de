"""`webhook-proxy check`: the guard's offline checks, and the verdict on an object."""
