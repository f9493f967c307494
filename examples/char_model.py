"""A one-block transformer learns to continue a text, character by character.

python examples/char_model.py [TEXT_FILE] [--prompt "seven times "]

Without a file it learns the times tables in words. A line's answer depends on two words well
before it, which attention has to find.
"""

import argparse
from pathlib import Path

import numpy as np

import tinygrad_bp as bp
from tinygrad_bp import nn, optim

CONTEXT = 32
UNITS = ["", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
TEENS = ["ten", "eleven", "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "", "eighteen"]
TENS = ["", "", "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty"]


def times_tables():
    """Lines such as "six times seven is forty-two", with each of the 64 facts once."""

    def spelled(n):
        return (UNITS + TEENS)[n] if n < 20 else f"{TENS[n // 10]}-{UNITS[n % 10]}".rstrip("-")

    factors = range(2, 10)
    return [f"{UNITS[a]} times {UNITS[b]} is {spelled(a * b)}\n" for a in factors for b in factors]


class Attention(nn.Module):
    """Each position takes a weighted mean of itself and earlier ones, in several heads."""

    def __init__(self, width, heads, **common):
        self.heads = heads
        self.query, self.key, self.value, self.join = (
            nn.Linear(width, width, **common) for _ in range(4)
        )

    def forward(self, x):
        batch, length, width = x.shape
        query, key, value = (
            layer(x).reshape(batch, length, self.heads, -1).swapaxes(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        future = np.triu(np.full((length, length), -np.inf, x.dtype), 1)
        weights = bp.softmax(query @ key.mT / (width / self.heads) ** 0.5 + future)
        return self.join((weights @ value).swapaxes(1, 2).reshape(x.shape))


class CharModel(nn.Module):
    """Gives the logits of the next character at every position."""

    def __init__(self, letters, width=48, heads=4, dtype=np.float32, rng=None):
        common = {"dtype": dtype, "rng": np.random.default_rng(rng)}
        self.letters = nn.Embedding(letters, width, **common)
        self.places = nn.Embedding(CONTEXT, width, **common)
        self.steps = [
            nn.Sequential(nn.LayerNorm(width, dtype=dtype), layer)
            for layer in (
                Attention(width, heads, **common),
                nn.MLP(width, [4 * width, width], **common),
            )
        ]
        self.head = nn.Sequential(
            nn.LayerNorm(width, dtype=dtype), nn.Linear(width, letters, **common)
        )

    def forward(self, codes):
        x = self.letters(codes) + self.places(np.arange(codes.shape[1]))
        for step in self.steps:
            x = x + step(x)
        return self.head(x)


def train(text, rng, windows=6400, epochs=20):
    """A model of the text, and the characters that its codes stand for."""
    alphabet, codes = np.unique(list(text), return_inverse=True)
    starts = rng.integers(len(codes) - CONTEXT, size=windows)
    pieces = codes[starts[:, None] + np.arange(CONTEXT + 1)]
    model = CharModel(len(alphabet), rng=rng)
    opt = optim.AdamW(model.parameters(), lr=5e-3)

    def cosine_rate(history):
        opt.lr = history.lr[0] * (1 + np.cos(np.pi * history.epochs / epochs)) / 2

    x, y = pieces[:, :-1], pieces[:, 1:]
    settings = {"epochs": epochs, "clip_norm": 1.0, "callback": cosine_rate, "rng": rng}
    print(bp.fit(model, x, y, nn.cross_entropy, opt, **settings))
    return model, alphabet.tolist()


def continued(model, alphabet, text, length, rng, temperature=0.5):
    """The text with `length` more characters, each drawn from the model's prediction."""
    for _ in range(length):
        codes = np.array([[alphabet.index(letter) for letter in text[-CONTEXT:]]])
        with bp.no_grad():
            logits = model(codes).data[0, -1]
        text += alphabet[np.argmax(logits + temperature * rng.gumbel(size=len(logits)))]
    return text


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", type=Path, help="UTF-8 text to learn from")
    parser.add_argument("--prompt", help="default: the start of the text")
    options = parser.parse_args(arguments)
    rng = np.random.default_rng(0)
    try:
        text = options.file.read_text("utf-8") if options.file else None
    except (OSError, UnicodeError) as error:
        parser.error(str(error))
    text = "".join(rng.choice(times_tables(), 4000)) if text is None else text
    prompt = options.prompt or text[:10]
    if len(text) <= CONTEXT or not set(prompt) <= set(text):
        parser.error(f"The text needs over {CONTEXT} characters, among them all of the prompt's.")

    model, alphabet = train(text, rng)
    print(continued(model, alphabet, prompt, 300, rng))
    if not options.file:
        facts = [(line, line[: line.index(" is ") + 4]) for line in times_tables()]
        right = sum(
            continued(model, alphabet, question, len(line) - len(question), rng, 0) == line
            for line, question in facts
        )
        print(f"\nIt answers {right} of the {len(facts)} questions correctly.")


if __name__ == "__main__":
    main()
