"""What a command tells its user."""


class CommandError(Exception):
    """Unless it is handled, it ends a command with its one line on standard error, and exit status 1."""


def one_line(message: object) -> str:
    """A message that quotes a file or a tenant, safe to print: its control characters are escaped."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(message))
