"""The ways in which an attempt at a job ends with no result."""


class WithdrawnError(Exception):
    """The site has cancelled the job, or given it to another attempt."""


class UnfitJobError(Exception):
    """No attempt on this device can do the job."""


class ObstructedError(Exception):
    """Another attempt may do better."""


class NoRoomError(ObstructedError):
    """The disk is too full."""
