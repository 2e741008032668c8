"""`saturate calibrate`."""

from __future__ import annotations

import click

from saturate.cli.progress import working
from saturate.storage import replacing
from saturate.target import calibration
from saturate.target.host import host_machine


@click.command(short_help="Measure this machine for the cost model.")
@click.option("--reset", is_flag=True, help="Delete the measurements, and use the defaults again.")
def calibrate(reset: bool) -> None:
    """Measure this processor's clock and bandwidths, for all later plans and reports.

    It takes a few seconds. Run it while the machine is otherwise idle.

    \b
    Examples:
      saturate calibrate
      saturate calibrate --reset
    """
    from saturate.report.calibrate import calibrate as measure

    machine = host_machine()
    path = calibration.path(machine.cpu)
    if reset:
        path.unlink(missing_ok=True)
        click.echo(f"{machine.cpu} uses the default rates")
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with working("measuring") as step:
        found = measure(machine, step)
    with replacing(path) as file:
        file.write(calibration.document(found))
    click.echo(f"{'clock':<18}{found['hertz'] / 1e9:6.2f} GHz")
    for field in [name for name in found if name != "hertz"]:
        rate = found[field] * found["hertz"] / 1e9
        click.echo(f"{field.replace('_', ' '):<18}{rate:6.1f} GB/s a core")
    click.echo(f"saved for {machine.cpu} in {path}")
