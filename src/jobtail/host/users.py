"""Users' names. A look-up can wait on a directory server, so the event loop must not make one."""

import pwd


def user_name(uid: int) -> str | None:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return None
