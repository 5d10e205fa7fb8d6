"""Mistakes that a user can mend."""


class UserError(Exception):
    """This is a problem with the user's files or options.

    The command line prints it with no traceback.
    """
