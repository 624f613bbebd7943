class Error(Exception):
    """What normrun raises. Its text reads "place: cause"."""


class BadInput(Error, ValueError):
    """A graph, file, option or array breaks a rule."""


class ResourceError(Error, RuntimeError):
    """The device, a library, memory or the disk failed."""
