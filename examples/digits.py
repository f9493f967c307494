"""A compiled MLP learns scikit-learn's 1,797 handwritten digits of 8×8 pixels.

python examples/digits.py
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tinygrad_bp as bp
from tinygrad_bp import nn, optim


def main(epochs=40, batch_size=32):
    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype(np.float32)
    x, x_test, y, y_test = train_test_split(images, labels, stratify=labels, random_state=0)

    rng = np.random.default_rng(0)
    model = nn.MLP(64, [32, 10], activation="relu", dtype=np.float32, rng=rng)
    opt = optim.Adam(model.parameters(), lr=5e-3)

    @bp.jit
    def step(x, y):
        opt.zero_grad()
        loss = nn.cross_entropy(model(x), y)
        loss.backward()
        opt.step()
        return loss

    print(f"A 64-32-10 network: {len(x):,} digits to learn from, {len(x_test)} held out")
    print("epoch    loss  held-out accuracy")
    for epoch in range(1, epochs + 1):
        batches = np.split(rng.permutation(len(x)), range(batch_size, len(x), batch_size))
        loss = sum(step(x[rows], y[rows]).item() * len(rows) for rows in batches) / len(x)
        accuracy = np.mean(model(x_test).data.argmax(axis=1) == y_test)
        if epoch == 1 or epoch % 5 == 0:
            print(f"{epoch:5}  {loss:6.4f}  {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    main()
