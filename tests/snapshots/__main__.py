"""Writes each program's plan again: `python -m tests.snapshots`."""

from tests.snapshots.planning import PLANS, PROGRAMS, snapshot, stored

for orphan in set(PLANS.glob("*.plan")) - set(map(stored, PROGRAMS)):
    orphan.unlink()
for program in PROGRAMS:
    text, path = snapshot(program), stored(program)
    if not path.exists() or path.read_text("utf-8") != text:
        path.write_text(text, "utf-8")
        print(f"wrote {path.name}")
