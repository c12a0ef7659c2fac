"""Compare the full-resolution dog-bone with another solver's results.

    python studies/dogbone/check_reference.py TABLE

TABLE has the columns E, nu, axial and lateral, in Pa and m.
"""

import argparse
import resource
import sys

import uqpop as uq

TOLERANCE = 0.002
MOST_GIGABYTES = 4.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table")
    table = uq.read_table(parser.parse_args().table, ["E", "nu", "axial", "lateral"])

    ours = uq.dogbone.model()(E=table["E"], nu=table["nu"])
    errors = {name: (ours[name] / table[name] - 1).abs().max(skipna=False) for name in ours}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gigabytes = peak * (1 if sys.platform == "darwin" else 1024) / 1e9

    for name, error in errors.items():
        print(f"{name}: largest relative difference {error:.1e} over {len(table)} materials")
    print(f"peak memory: {gigabytes:.2f} GB")
    if not all(error < TOLERANCE for error in errors.values()) or gigabytes > MOST_GIGABYTES:
        sys.exit(f"Failed: the limits are {TOLERANCE:.1%} and {MOST_GIGABYTES:g} GB.")


if __name__ == "__main__":
    try:
        main()
    except uq.UqpopError as error:
        sys.exit(str(error))
