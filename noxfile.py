"""The matrix of versions and platforms: `nox`, on x86-64 Linux. docs/runtime.md has the needs."""

import sys
from pathlib import Path

import nox

PYTHONS = ["3.11", "3.12", "3.13", "3.14"]
# The tests that depend most on the versions. Arguments after `--` replace them.
PORTABLE = ["tests/test_surroundings.py", "tests/lower/runtime/test_abi.py", "tests/exporting"]
# Enough to compile. egglog's own dependencies serve only its Python DSL.
WHEELS = ["numpy>=2.3,<3", "llvmlite>=0.50,<0.51", "egglog>=13.2,<13.3", "platformdirs"]

nox.options.default_venv_backend = "micromamba"


def test(session: nox.Session, *pins: str) -> None:
    session.install("--no-compile", "-e", ".[onnx,check]", "pytest", *pins)
    session.run("pytest", "-q", *(session.posargs or PORTABLE))


@nox.session(python=PYTHONS)
def newest(session: nox.Session) -> None:
    """The newest dependencies that each Python has."""
    test(session)


@nox.session(python=PYTHONS[0])
def oldest(session: nox.Session) -> None:
    """The oldest NumPy and onnx that pyproject.toml allows."""
    test(session, "numpy==2.3.0", "onnx==1.21.0")


def foreign_python(
    session: nox.Session, platform: str, packages: list[str], tags: list[str]
) -> tuple[Path, Path]:
    """Fetch another system's Python. Gives its folder, and that of the wheels."""
    home, site = (session.cache_dir.resolve() / f"{platform}-{x}" for x in ("python", "site"))
    if not site.exists():
        where = "-p", home, "--platform", platform, "-c", "conda-forge"
        session.run("micromamba", "create", "-qy", *where, "python=3.11", *packages)
        wheels = "--only-binary=:all:", "--no-deps", "--python-version=3.11", "--no-compile"
        platforms = (f"--platform={tag}" for tag in tags)
        pip = sys.executable, "-m", "pip", "install", "-q"
        session.run(*pip, *wheels, *platforms, "--target", site, *WHEELS)
    return home, site


def smoke(session: nox.Session, cpu: str, python: list[str | Path], env: dict[str, str]) -> None:
    """Run code that was exported here, and then the compiler. `-- load` leaves that out."""
    file = session.cache_dir.resolve() / "smoke.satx"
    session.run(sys.executable, "-m", "tests.smoke", "export", file, cpu)
    for action in session.posargs or ["load", "compile"]:
        session.run(*python, "-m", "tests.smoke", action, file, env=env)


@nox.session(python=False)
def arm(session: nox.Session) -> None:
    """Linux on AArch64, under qemu-user."""
    packages = ["sysroot_linux-aarch64=2.28", "libstdcxx"]
    tags = ["manylinux_2_28_aarch64", "manylinux_2_27_aarch64", "manylinux2014_aarch64"]
    home, site = foreign_python(session, "linux-aarch64", packages, tags)
    root = home / "aarch64-conda-linux-gnu" / "sysroot"
    python = ["qemu-aarch64", "-cpu", "neoverse-n1", "-L", root, home / "bin" / "python3.11"]
    smoke(session, "linux/neoverse-n1", python, {"PYTHONPATH": str(site)})


@nox.session(python=False)
def windows(session: nox.Session) -> None:
    """Windows on x86-64, under wine."""
    home, site = foreign_python(session, "win-64", [], ["win_amd64"])
    # egglog needs this library, which wine 8 lacks.
    shim = home / "bcryptprimitives.def"
    shim.write_text(
        "LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n"
    )
    session.run("ld", "-m", "i386pep", "--shared", "-e", "0", "-o", shim.with_suffix(".dll"), shim)
    env = {
        "WINEPREFIX": str(home.with_name("wine")),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=;ucrtbase=n,b",
        "WINEPATH": f"Z:{home};Z:{home}/Library/bin",
        "PYTHONPATH": f"Z:{site}",
    }
    # Under wine, Python cannot start with a file as one of its standard streams. Nothing waits for
    # the pipe's end, which one of wine's services may hold open.
    piped = "bash", "-c", '"$@" </dev/null &> >(timeout 300 cat)', "-"
    smoke(session, "windows/x86-64-v2", [*piped, "wine", home / "python.exe"], env)
