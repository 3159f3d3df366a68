class Error(Exception):
    """Whatever inseam raises."""


class InvalidArgumentError(Error, ValueError):
    """An option is malformed, or does not fit the model."""


class InvalidFileError(Error, ValueError):
    """A model, target or rule file is damaged, or is not what it should be."""


class UnsupportedError(Error):
    """The request is sound, but inseam cannot do it."""


class FileAccessError(Error, OSError):
    """A file could not be read or written."""
