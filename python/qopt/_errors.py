"""What qopt raises."""


class Error(Exception):
    """Any failure of qopt."""


class InvalidArgumentError(Error, ValueError):
    """A model, an option or a tensor is wrong."""


class UnsupportedError(Error):
    """The input is valid, but qopt or this CPU cannot run it."""


class FileError(Error, OSError):
    """A file cannot be read or written."""
