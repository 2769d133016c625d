class TableError(Exception):
    """A file can't be read. The message is one line that names the place and the cause."""


class NotOursError(TableError):
    """A file holds nothing to import. Among a folder's files, it is passed over with a notice."""
