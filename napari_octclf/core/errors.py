"""Errors whose message is written for the user: the cause first, then the next step."""


class OctclfError(Exception):
    """A failure that the user can act on. Both faces show the message and no traceback."""


class MissingInfoError(OctclfError):
    """A result depends on something about a scan or slide that nobody has stated.

    ``fields`` names the missing fields of ``ScanDescription``, so that the window can ask for them.
    """

    def __init__(self, message: str, fields: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.fields = fields


class NotApplicableError(OctclfError):
    """A method or map cannot read this kind of scan or region."""


class Cancelled(Exception):
    """The user stopped the job."""


def remedy_for(error: OSError) -> str | None:
    """Return the next step for the refusals that Windows words obscurely."""
    if isinstance(error, PermissionError):
        return "If it is open in another program, close it there. Or choose another folder."
    return None
