"""`hushgram token`"""

from pathlib import Path

import click

from hushgram_server.cli.options import example


@click.command(epilog=example("hushgram token reader analyst.token --tokens tokens.txt"))
@click.argument("role", type=click.Choice(["device", "gateway", "reader"]))
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--tokens",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    default="tokens.txt",
    show_default=True,
    help="The server's file of hashed tokens.",
)
def command(role: str, file: Path, tokens: Path) -> None:
    """Write a new token to FILE, and add its hash for the server.

    A running server takes it at once. The old tokens work until their lines are deleted.
    """
    from hushgram_server.access.credentials import new_token, write_new
    from hushgram_server.access.tokens import Role

    token, line = new_token(Role(role))
    with tokens.open("a+", encoding="utf-8") as listing:
        write_new(file, f"{token}\n", secret=True)
        listing.seek(0)
        listing.write(line if listing.read()[-1:] in ("", "\n") else f"\n{line}")
    click.echo(f"Wrote {file}, and added its hash to {tokens}.")
