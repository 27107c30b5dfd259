"""`hushgram privacy`"""

import click

from hushgram_common.errors import InputError
from hushgram_server.cli.options import example, state_dir_option


@click.command(
    epilog=example(
        "hushgram privacy metrics.toml",
        "hushgram privacy metrics.toml --cap browser=20",
        "hushgram privacy metrics.toml --opt-out",
    )
)
@click.argument("metrics")
@state_dir_option
@click.option(
    "--opt-out/--opt-in", default=None, help="Stop and erase what is not yet sent, or start again."
)
@click.option(
    "--cap",
    "caps",
    metavar="NAME=EPSILON",
    multiple=True,
    help="Stop a metric before its lifetime's spending passes this. NAME= lifts the cap.",
)
def command(
    metrics: str, state_dir: str | None, opt_out: bool | None, caps: tuple[str, ...]
) -> None:
    """Show what this device collects and has spent, or limit it."""
    from hushgram_client.controls import Controls
    from hushgram_server.cli.terminal import safe_text

    controls = Controls(metrics, state_dir)
    if opt_out:
        controls.opt_out()
    for cap in caps:
        controls.set_cap(*_parse_cap(cap))
    if opt_out is False:
        controls.opt_in()
    for line in controls.describe().split("\n"):
        click.echo(safe_text(line))


def _parse_cap(text: str) -> tuple[str, float | None]:
    try:
        name, epsilon = text.split("=")
        return name, float(epsilon) if epsilon else None
    except ValueError:
        raise InputError(f"{text!r} is not a cap; write NAME=EPSILON, like browser=20") from None
