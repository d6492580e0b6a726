"""Run the Django example under faults, and check that no work is lost. It needs Linux."""

import argparse
import json
import random
import shutil
import signal
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from soak.checks import judge
from soak.scenario import soak


def main():
    parser = argparse.ArgumentParser(prog="python tests/soak", description=__doc__)
    parser.add_argument("--minutes", type=float, required=True, help="0 runs each fault once")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--keep", action="store_true", help="keep the logs of a run that passes")
    options = parser.parse_args()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    folder = Path(tempfile.mkdtemp(prefix="katalyst-soak-"))
    print(f"Seed {options.seed}, logs in {folder}", file=sys.stderr)

    seen = soak(folder, options.minutes * 60, options.seed)
    evidence = {**seen._asdict(), "ticks": list(seen.ticks), "log": None}
    (folder / "evidence.json").write_text(json.dumps(evidence))
    rows = judge(seen)
    print(f"| Measure | In {len(seen.ticks) / 60:.1f} minutes, with seed {options.seed} |")
    print("| --- | --- |")
    for name, figure, _ in rows:
        print(f"| {name} | {figure} |")
    violations = [f"VIOLATION: {name}: {each}" for name, _, wrong in rows for each in wrong[:10]]
    if violations:
        sys.exit("\n".join([*violations, f"The logs and evidence.json are in {folder}"]))
    if not options.keep:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
