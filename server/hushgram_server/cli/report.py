"""`hushgram report`"""

from collections.abc import Mapping

import click

from hushgram_common.errors import HushgramError, InputError
from hushgram_common.metrics import Metric
from hushgram_common.metrics_file import find_metric, load_metrics
from hushgram_server.cli.options import Server, example, server_options, state_dir_option


@click.command(epilog=example("hushgram report metrics.toml browser=firefox startup_ms="))
@click.argument("metrics")
@click.argument("values", metavar="NAME=VALUE...", nargs=-1, required=True)
@server_options
@state_dir_option
def command(metrics: str, values: tuple[str, ...], server: Server, state_dir: str | None) -> None:
    """Report values as one device, if it is this device's turn.

    Name every metric; NAME= is no value. The exit status is 1 if a report was refused, or is
    still in the outbox, from where the next run sends it.
    """
    from hushgram_client.device import Device
    from hushgram_client.outcome import OutcomeStatus
    from hushgram_server.cli.terminal import safe_text

    declared = load_metrics(metrics)
    device = Device(declared, state_dir=state_dir, values=_parse(declared, values), **server)
    outcomes = device.close()
    for name, outcome in outcomes.items():
        click.echo(safe_text(f"{name}: {outcome}"))
    if failed := [
        o for o in outcomes.values() if o.undelivered or o.status is OutcomeStatus.FAILED
    ]:
        raise HushgramError(f"not delivered: {failed[0].detail}")


def _parse(metrics: Mapping[str, Metric], pairs: tuple[str, ...]) -> dict[str, object]:
    """No message quotes a value, nor a word that might be one."""
    values: dict[str, object] = {}
    for position, pair in enumerate(pairs, start=1):
        name, equals, text = pair.partition("=")
        if not equals:
            raise InputError(f"value {position} has no name; write NAME=VALUE")
        if name in values:
            raise InputError(f'metric "{name}" is named twice; give it one value')
        values[name] = _value(find_metric(metrics, name), text) if text else None
    if missing := [name for name in metrics if name not in values]:
        raise InputError(
            f"a turn reports every metric; add {missing[0]}=VALUE, or {missing[0]}= for no value"
        )
    return values


def _value(metric: Metric, text: str) -> object:
    try:
        return metric.kind.from_text(text)
    except InputError as error:
        raise InputError(f'metric "{metric.name}": {error}') from None
