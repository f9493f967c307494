"""The demo's command line: `python -m tinygrad_bp`."""

import argparse
import io
import sys
import tempfile
from pathlib import Path

from tinygrad_bp import demo
from tinygrad_bp.tutorials.xor import ITERATIONS


def main() -> None:
    """Read the options, and run the demo."""
    parser = argparse.ArgumentParser(
        prog="python -m tinygrad_bp",
        description="Check two backpropagation tutorials against the chain rule and the engine.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--output", type=Path, default="output", help="the folder for pictures")
    parser.add_argument("--seed", type=int, default=0, help="chooses XOR's first weights")
    parser.add_argument("--iterations", type=int, default=ITERATIONS, help="of training on XOR")
    options = parser.parse_args()
    if options.seed < 0:
        parser.error(f"--seed must be 0 or more, not {options.seed}")
    if not 1 <= options.iterations <= demo.MOST_ITERATIONS:
        parser.error(f"--iterations must be 1 to {demo.MOST_ITERATIONS}, not {options.iterations}")
    try:
        options.output.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=options.output).close()
    except OSError as error:
        parser.error(
            f"cannot write to {options.output} ({error.strerror}): choose another --output"
        )
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    demo.run(options.output, options.seed, options.iterations)


if __name__ == "__main__":
    main()
