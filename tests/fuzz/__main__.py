"""`make fuzz`: gives each subject an equal share of the time, and keeps what fails."""

import argparse
import faulthandler
import os
import random
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from fuzz.search import search
from fuzz.subjects import SUBJECTS

_SCRIPTS_IN_A_ROUND = 12
# A round that takes this long has hung, and native code can be stopped only with the process.
_MOST_ROUND_SECONDS = 900


def main():
    parser = argparse.ArgumentParser(prog="fuzz")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--only", default="", help="a pattern for the names of subjects")
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"), help="for the findings")
    options = parser.parse_args()
    if not (names := [name for name in SUBJECTS if re.search(options.only, name)]):
        parser.error(f"no subject matches {options.only!r}; they are {', '.join(SUBJECTS)}")
    options.folder.mkdir(parents=True, exist_ok=True)
    faulthandler.enable()
    with tempfile.TemporaryDirectory() as os.environ["LOOPCAST_CACHE_DIR"]:
        return fuzz(names, options.seed, 60 * options.minutes, options.folder)


def fuzz(names, seed, seconds, folder):
    running = folder / f"running-{seed}.py"
    print(f"Seed {seed}. If the process dies, {running} is what it was running.", flush=True)
    spent, rounds, scripts, findings = Counter(), Counter(), Counter(), Counter()
    while spent.total() < seconds:
        name, start = min(names, key=spent.__getitem__), time.monotonic()
        label = f"{name}-{seed}-{rounds[name]}"
        faulthandler.dump_traceback_later(_MOST_ROUND_SECONDS, exit=True)
        outcome = search(SUBJECTS[name], label, _SCRIPTS_IN_A_ROUND, running)
        spent[name] += time.monotonic() - start
        rounds[name] += 1
        scripts[name] += outcome.scripts_run
        if outcome.finding:
            findings[name] += 1
            (path := folder / f"{label}.py").write_text(f"{outcome.finding}\n")
            print(f"{path}: {outcome.finding.summary}", flush=True)
    faulthandler.cancel_dump_traceback_later()
    running.unlink(missing_ok=True)
    print(f"{'subject':24}{'scripts':>9}{'a minute':>10}{'findings':>10}")
    for name in spent:
        print(
            f"{name:24}{scripts[name]:9}{60 * scripts[name] / spent[name]:10.0f}{findings[name]:10}"
        )
    return int(findings.total() > 0)


if __name__ == "__main__":
    sys.exit(main())
