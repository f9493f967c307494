"""Fit NIST's 27 nonlinear regression problems, and count the certified digits reached.

    python benchmarks/nist.py FOLDER

FOLDER holds the .dat files of the NIST Statistical Reference Datasets for nonlinear regression.
Each is fitted by Levenberg-Marquardt from its second starting point, with `bp.jacobian`.
"""

import argparse
import re
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy import arctan, cos, exp, pi, sin
from scipy.optimize import least_squares

import tinygrad_bp as bp

REQUIRED_DIGITS = 6
CERTIFIED_DIGITS = 11


def saturation(b, x):
    return b[0] * (1 - exp(-b[1] * x))


def chwirut(b, x):
    return exp(-b[0] * x) / (b[1] + b[2] * x)


def enso(b, x):
    cycles = [(b[1], b[2], 12), (b[4], b[5], b[3]), (b[7], b[8], b[6])]
    return b[0] + sum(c * cos(2 * pi * x / t) + s * sin(2 * pi * x / t) for c, s, t in cycles)


def gauss(b, x):
    peaks = (b[i] * exp(-((x - b[i + 1]) ** 2) / b[i + 2] ** 2) for i in (2, 5))
    return b[0] * exp(-b[1] * x) + sum(peaks)


def lanczos(b, x):
    return sum(b[i] * exp(-b[i + 1] * x) for i in (0, 2, 4))


def rational(b, x):
    split = len(b) // 2 + 1
    return np.polyval(b[:split][::-1], x) / (1 + x * np.polyval(b[split:][::-1], x))


MODELS = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": saturation,
    "Chwirut1": chwirut,
    "Chwirut2": chwirut,
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": enso,
    "Eckerle4": lambda b, x: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss1": gauss,
    "Gauss2": gauss,
    "Gauss3": gauss,
    "Hahn1": rational,
    "Kirby2": rational,
    "Lanczos1": lanczos,
    "Lanczos2": lanczos,
    "Lanczos3": lanczos,
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1a": saturation,
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x * (1 + b[1] * x) ** -1,
    "Nelson": lambda b, x1, x2: b[0] - b[1] * x1 * exp(-b[2] * x2),
    "Rat42": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - arctan(b[2] / (x - b[3])) / pi,
    "Thurber": rational,
}


class Problem(NamedTuple):
    start: np.ndarray
    certified: np.ndarray
    deviations: np.ndarray
    response: np.ndarray
    predictors: list[np.ndarray]


def read_problem(path):
    text = path.read_text("ascii")
    table = np.loadtxt(re.findall(r"^\s*b\d+\s*=(.*)$", text, re.MULTILINE))
    y, *predictors = np.loadtxt(text.rpartition("Data:")[2].splitlines()[1:]).T
    return Problem(*table.T[1:], np.log(y) if "log[y]" in text else y, predictors)


def digits(found, certified):
    """The significant digits on which the worst element agrees."""
    error = np.max(np.abs(found / certified - 1))
    return -np.log10(np.maximum(error, 10.0**-CERTIFIED_DIGITS))


def fit(model, problem):
    """The digits reached by the parameters and by their standard deviations."""

    def residuals(b):
        return model(b, *problem.predictors) - problem.response

    result = least_squares(
        residuals, problem.start, jac=bp.jacobian(residuals), method="lm",
        ftol=1e-15, xtol=1e-15, gtol=1e-15, max_nfev=10_000,
    )  # fmt: skip
    variance = 2 * result.cost / (len(result.fun) - len(result.x))
    inverse_root = np.linalg.inv(np.linalg.qr(result.jac, mode="r"))
    deviations = np.sqrt(variance) * np.linalg.norm(inverse_root, axis=1)
    return digits(result.x, problem.certified), digits(deviations, problem.deviations)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="the folder with NIST's .dat files")
    folder = parser.parse_args().folder
    if missing := [name for name in MODELS if not (folder / f"{name}.dat").is_file()]:
        parser.error(f"{folder} has no .dat file for {', '.join(missing)}")
    print("| Problem | Digits of the parameters | Of their standard deviations |\n|---|---|---|")
    reached = 0
    for name, model in MODELS.items():
        parameters, deviations = fit(model, read_problem(folder / f"{name}.dat"))
        reached += parameters >= REQUIRED_DIGITS
        print(f"| {name} | {parameters:.1f} | {deviations:.1f} |")
    print(f"\n{reached} of {len(MODELS)} reach {REQUIRED_DIGITS} digits in every parameter.")
    return int(reached < len(MODELS))


if __name__ == "__main__":
    sys.exit(main())
