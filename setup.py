"""Installs the top-level `lower/` and `rewrites/` inside `saturate`. The rest is in pyproject.toml,
which could map them only with a list of every subpackage."""

from setuptools import find_packages, setup

BESIDE = ("lower", "rewrites")

setup(
    packages=[
        *find_packages(include=["saturate", "saturate.*"]),
        *(f"saturate.{name}" for name in find_packages(include=[f"{x}*" for x in BESIDE])),
    ],
    package_dir={"saturate": "saturate"} | {f"saturate.{name}": name for name in BESIDE},
)
