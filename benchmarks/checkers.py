"""bp.check_gradient beside torch.autograd.gradcheck and JAX's check_grads, on the same cases.

    python -m benchmarks.checkers [--seed 0] [--count 1200] [--held-out] [--no-peers]

Each checker has its default settings, and sees the same NumPy function and claimed gradient.
"""

import argparse
import warnings
from collections import Counter

import numpy as np

import tinygrad_bp as bp
from benchmarks.checker_cases import GROUPS, HELD_OUT, SMOOTH_GROUPS, TUNING, cases


def ours(case):
    return bp.check_gradient(case.function, case.x, gradient=case.gradient).verdict


def pytorch(case):
    import torch

    class Wrapped(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x = x.detach().numpy().copy()
            return torch.tensor(case.function(ctx.x), dtype=x.dtype)

        @staticmethod
        def backward(ctx, g):
            return g * torch.tensor(case.gradient(ctx.x).copy(), dtype=g.dtype)

    x = torch.tensor(case.x, requires_grad=True)
    return "pass" if torch.autograd.gradcheck(Wrapped.apply, x, raise_exception=False) else "fail"


def jax_(case):
    import jax
    from jax.test_util import check_grads

    jax.config.update("jax_enable_x64", True)

    @jax.custom_vjp
    def wrapped(x):
        return np.asarray(case.function(np.asarray(x)), x.dtype)

    wrapped.defvjp(
        lambda x: (wrapped(x), np.asarray(case.gradient(np.asarray(x)), x.dtype)),
        lambda gradient, g: (g * gradient,),
    )
    try:
        check_grads(wrapped, (case.x,), order=1, modes=["rev"])
    except AssertionError:
        return "fail"
    return "pass"


def tally(checker, chosen):
    """How often each (group, verdict) came up."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return Counter((case.group, checker(case)) for case in chosen)


def count(counts, verdict, groups=GROUPS):
    return sum(counts[group, verdict] for group in groups)


def print_table(title, chosen, checkers, bad):
    counts = {name: tally(checker, chosen) for name, checker in checkers.items()}
    headings = [title, "Cases", *(f"{name}: {bad}" for name in counts), "ours: inconclusive"]
    print(f"\n| {' | '.join(headings)} |")
    print("|---" * (len(counts) + 3) + "|")
    for label, groups in [*((group, [group]) for group in GROUPS), ("all", GROUPS)]:
        cells = [sum(case.group in groups for case in chosen)]
        cells += [count(found, bad, groups) for found in counts.values()]
        cells.append(count(counts["ours"], "inconclusive", groups))
        print(f"| {label} | {' | '.join(map(str, cells))} |")
    smooth = sum(case.group in SMOOTH_GROUPS for case in chosen)
    share = count(counts["ours"], "inconclusive", SMOOTH_GROUPS) / smooth
    print(f"\nInconclusive at smooth points: {share:.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=1200, help="of right cases, and of faults")
    parser.add_argument("--held-out", action="store_true", help="functions not used in tuning")
    parser.add_argument("--no-peers", action="store_true", help="run without PyTorch and JAX")
    options = parser.parse_args()
    checkers = {"ours": ours} | ({} if options.no_peers else {"PyTorch": pytorch, "JAX": jax_})
    right, wrong = cases(HELD_OUT if options.held_out else TUNING, options.count, options.seed)
    print_table("Right gradients", right, checkers, "fail")
    print_table("Planted faults", wrong, checkers, "pass")


if __name__ == "__main__":
    main()
