"""The `saturate` command."""

import click

from saturate.cli.calibrate import calibrate
from saturate.cli.decompose import decompose
from saturate.cli.errors import OneLineErrors
from saturate.cli.export import export
from saturate.cli.report import report
from saturate.cli.rules import rules
from saturate.cli.run import run

__all__ = ["main"]


@click.group(
    cls=OneLineErrors,
    commands=[report, run, export, decompose, rules, calibrate],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="saturate")
@click.option("--traceback", is_flag=True, help="Show where in Python an error arose.")
def main(traceback: bool) -> None:
    """Optimize NumPy functions and ONNX models, and explain what was done to them.

    \b
    Examples:
      saturate report model.py:softmax --arg "f32[4096,512]"
      saturate report model.onnx --dim batch_size=1 --html report.html
      saturate run model.py:softmax x.npy -o y.npy
      saturate export model.py:softmax --arg "f32[n,512]" -o softmax.satx
      saturate rules --check my_rules.py
    """
