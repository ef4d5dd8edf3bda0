"""`jobtail hash-password`: a hash for the web server's users."""

import click


@click.command()
@click.password_option(help="Asked for if not given, which keeps it out of the shell's history.")
def command(password: str) -> None:
    """Print a bcrypt hash for web.basic_auth_users."""
    from jobtail.web import access

    click.echo(access.hash_password(password))
