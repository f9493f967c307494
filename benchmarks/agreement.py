"""Compares layers, losses and optimizers with PyTorch: values, gradients and 100-step runs.

    python -m benchmarks.agreement

Prints the largest difference in each case, and fails if one is beyond the tolerance.
"""

import sys

import numpy as np
import torch
from torch.nn import functional

import tinygrad_bp as bp
from tinygrad_bp import Value, nn, optim

TOLERANCE = {np.float64: 1e-9, np.float32: 1e-4}
STEPS = 100


def difference(ours, theirs):
    """The largest difference, relative to the largest element that PyTorch has."""
    worst = []
    for a, b in zip(ours, theirs, strict=True):
        a, b = np.asarray(a), b.detach().numpy()
        if a.shape != b.shape:
            return np.inf
        worst.append(np.abs(a - b).max() / np.abs(b).max())
    return np.max(worst)


def counterpart(model):
    """PyTorch's layer with our layer's settings and weights."""
    if isinstance(model, nn.Sequential):
        layers = [counterpart(layer) for layer in model.layers]
        return torch.nn.Sequential(*layers)
    if not isinstance(model, nn.Module):
        return {bp.relu: torch.nn.ReLU, np.tanh: torch.nn.Tanh, bp.gelu: torch.nn.GELU}[model]()
    bias = {"bias": getattr(model, "bias", None) is not None}
    match model:
        case nn.Linear():
            layer = torch.nn.Linear(*model.weight.shape, **bias)
        case nn.Embedding():
            layer = torch.nn.Embedding(*model.weight.shape)
        case nn.LayerNorm():
            layer = torch.nn.LayerNorm(model.weight.shape, model.eps, **bias)
        case nn.Conv2d():
            window = model.kernel_size, model.stride, model.padding, model.dilation
            layer = torch.nn.Conv2d(*model.weight.shape[1::-1], *window, **bias)
        case nn.MaxPool2d():
            layer = torch.nn.MaxPool2d(model.kernel_size, model.stride, model.padding)
        case nn.Flatten():
            layer = torch.nn.Flatten(model.start)
    for name, array in model.state_dict().items():
        array = array.T if isinstance(model, nn.Linear) else array
        setattr(layer, name, torch.nn.Parameter(torch.tensor(array.copy())))
    return layer


def tensors(model, pick=lambda parameter: parameter):
    """Something of each parameter of a PyTorch model, in our order and layout."""
    return [
        pick(parameter).t() if isinstance(layer, torch.nn.Linear) else pick(parameter)
        for layer in model.modules()
        for parameter in layer.parameters(recurse=False)
    ]


def layer_cases(dtype, rng):
    common = {"dtype": dtype, "rng": rng}
    images = (3, 2, 9, 8)
    cases = [
        (nn.Linear(5, 3, **common), (4, 5)),
        (nn.Linear(5, 3, bias=False, **common), (2, 4, 5)),
        (nn.Embedding(7, 3, **common), (4, 6)),
        (nn.LayerNorm(5, dtype=dtype), (4, 5)),
        (nn.LayerNorm((4, 5), bias=False, dtype=dtype), (3, 4, 5)),
        (nn.Conv2d(2, 4, 3, **common), images),
        (nn.Conv2d(2, 4, (3, 2), stride=(2, 3), padding=(1, 2), **common), images),
        (nn.Conv2d(2, 4, 3, dilation=2, bias=False, **common), images[1:]),
        (nn.Conv2d(2, 4, (4, 3), padding="same", **common), images),
        (nn.MaxPool2d(2), images),
        (nn.MaxPool2d(3, stride=2, padding=1), images),
        (nn.MaxPool2d((2, 3), padding=1), images),
        (nn.Flatten(), images),
    ]
    for layer, shape in cases:
        for parameter in layer.parameters():  # Ones and zeros would hide mistakes.
            parameter.data = rng.normal(size=parameter.shape).astype(dtype)
        indexed = isinstance(layer, nn.Embedding)
        x = rng.integers(7, size=shape) if indexed else rng.normal(size=shape).astype(dtype)
        other = counterpart(layer)
        x, tx = (x if indexed else Value(x)), torch.tensor(x, requires_grad=not indexed)
        y, ty = layer(x), other(tx)
        seed = rng.normal(size=y.shape).astype(dtype)
        y.backward(seed)
        ty.backward(torch.tensor(seed))
        ours = [y.data, *(p.grad for p in layer.parameters()), *([] if indexed else [x.grad])]
        theirs = [ty, *tensors(other, lambda p: p.grad), *([] if indexed else [tx.grad])]
        yield repr(layer), difference(ours, theirs)


def dropout_case(dtype, rng):
    """The two draw different masks, so compare the values that occur and how often, to 1%."""
    x = Value(np.ones(1_000_000, dtype))
    y, ty = nn.Dropout(0.3, rng)(x), functional.dropout(torch.tensor(x.data), 0.3)
    y.sum().backward()
    as_often = abs((y.data == 0).mean() - (ty == 0).numpy().mean()) < 0.01
    levels = difference([np.unique(y.data), np.unique(x.grad)], [ty.unique()] * 2)
    yield "Dropout(0.3)", levels if as_often else np.inf


def loss_cases(dtype, rng):
    targets = rng.random((6, 4)).astype(dtype)
    cases = [
        (nn.mse, functional.mse_loss, targets),
        (nn.squared_error, lambda z, y: functional.mse_loss(z, y, reduction="sum") / 2, targets),
        (nn.binary_cross_entropy, functional.binary_cross_entropy_with_logits, targets),
        (nn.binary_cross_entropy, functional.binary_cross_entropy_with_logits, targets.round()),
        (nn.cross_entropy, functional.cross_entropy, rng.integers(4, size=6)),
    ]
    for ours, theirs, y in cases:
        for scale in (1, 1000):
            z = Value(scale * rng.normal(size=(6, 4)).astype(dtype))
            tz = torch.tensor(z.data, requires_grad=True)
            loss, their_loss = ours(z, y), theirs(tz, torch.tensor(y))
            loss.backward()
            their_loss.backward()
            gap = difference([loss.data, z.grad], [their_loss, tz.grad])
            yield f"{ours.__name__}, outputs of about {scale}", gap


def networks(dtype, rng):
    common = {"dtype": dtype, "rng": rng}
    labels = rng.integers(3, size=(STEPS, 16))
    dense = nn.Linear(6, 8, **common), np.tanh, nn.Linear(8, 3, **common)
    yield "MLP", nn.Sequential(*dense), rng.normal(size=(STEPS, 16, 6)).astype(dtype), labels
    front = nn.Conv2d(2, 4, 3, padding=1, **common), bp.relu, nn.MaxPool2d(2), nn.Flatten()
    images = rng.normal(size=(STEPS, 16, 2, 6, 6)).astype(dtype)
    yield "CNN", nn.Sequential(*front, nn.Linear(36, 3, **common)), images, labels
    front = nn.Embedding(9, 6, **common), nn.LayerNorm(6, dtype=dtype), bp.gelu, nn.Flatten()
    codes = rng.integers(9, size=(STEPS, 16, 4))
    yield "embeddings", nn.Sequential(*front, nn.Linear(24, 3, **common)), codes, labels


def clip_exactly(parameters, limit):
    """PyTorch adds 1e-6 to the norm that it divides by. Ours doesn't, so take that back off."""
    parameters = list(parameters)
    norm = torch.nn.utils.get_total_norm([p.grad for p in parameters])
    torch.nn.utils.clip_grads_with_norm_(parameters, limit, norm - 1e-6)


CLIPPING = {
    "norm": (optim.clip_grad_norm, clip_exactly, 0.5),
    "value": (optim.clip_grad_value, torch.nn.utils.clip_grad_value_, 0.05),
}
# (name, settings, the learning rate's factor after each step, clipping). With momentum, PyTorch
# applies a new rate to the old gradients too, where the textbook update doesn't.
OPTIMIZERS = [
    ("SGD", {"lr": 0.1}, 0.98, "value"),
    ("SGD", {"lr": 0.02, "momentum": 0.9}, 1, None),
    ("Adam", {"lr": 0.01}, 1, None),
    ("Adam", {"lr": 0.01, "betas": (0.8, 0.99), "eps": 1e-3}, 0.98, "norm"),
    ("AdamW", {"lr": 0.01, "weight_decay": 0.1}, 0.98, None),
]


def run(model, opt, loss_of, clip, xs, ys, decay, wrap=lambda step: step):
    """The same loop for both libraries. Gives the losses."""

    def step(x, y):
        opt.zero_grad()
        loss = loss_of(model(x), y)
        loss.backward()
        if clip:
            clip[0](model.parameters(), clip[1])
        opt.step()
        return loss

    losses, stepper = [], wrap(step)
    for x, y in zip(xs, ys, strict=True):
        losses.append(stepper(x, y).item())
        if isinstance(opt, optim.Optimizer):
            opt.lr *= decay
        else:
            opt.param_groups[0]["lr"] *= decay
    return losses


def trajectory_cases(dtype, rng):
    for network, model, xs, ys in networks(dtype, rng):
        start = model.state_dict()
        for name, settings, decay, clipping in OPTIMIZERS:
            our_clip, their_clip, limit = CLIPPING.get(clipping, (None,) * 3)
            model.load_state_dict(start)
            other = counterpart(model)
            opt = getattr(torch.optim, name)(other.parameters(), **settings)
            data = torch.tensor(xs), torch.tensor(ys)
            clip = clipping and (their_clip, limit)
            losses = run(other, opt, functional.cross_entropy, clip, *data, decay)
            theirs = [torch.tensor(losses, dtype=torch.float64), *tensors(other)]
            for mode, wrap in {"eager": lambda step: step, "jit": bp.jit}.items():
                model.load_state_dict(start)
                opt = getattr(optim, name)(model.parameters(), **settings)
                clip = clipping and (our_clip, limit)
                losses = run(model, opt, nn.cross_entropy, clip, xs, ys, decay, wrap)
                facts = [name, *(f"{key}={x}" for key, x in settings.items() if key != "lr")]
                facts += ["falling rate"] * (decay != 1) + [f"clipped {clipping}"] * bool(clipping)
                gap = difference([losses, *(p.data for p in model.parameters())], theirs)
                yield f"{STEPS} steps, {mode}: {network}, {', '.join(facts)}", gap


def main():
    torch.manual_seed(0)
    verdicts = []
    for dtype, tolerance in TOLERANCE.items():
        print(f"\n{dtype.__name__}, tolerance {tolerance:.0e}")
        for cases in (layer_cases, dropout_case, loss_cases, trajectory_cases):
            for name, gap in cases(dtype, np.random.default_rng(0)):
                verdicts.append(gap <= tolerance)
                print(f"  {gap:7.1e}  {'ok' if verdicts[-1] else 'DIFFERS'}  {name}")
    print(f"\n{sum(verdicts)} of {len(verdicts)} cases agree with PyTorch {torch.__version__}.")
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
