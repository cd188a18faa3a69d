"""A made-up language pair whose decoder prefers the wrong translation of half the words."""

import random

WORDS = 24


def write_lines(path, lines):
    path.write_bytes("".join(line + "\n" for line in lines).encode())
    return path


class ToyCorpus:
    def __init__(self, folder):
        self.folder = folder
        self.train = self.write("train", 600, seed=1)
        self.test = self.write("test", 150, seed=2)

    def write(self, name, size, seed):
        draw = random.Random(seed)
        sources, references, nbest = [], [], []
        for line in range(size):
            words = draw.sample(range(WORDS), draw.randint(4, 7))
            sources.append(" ".join(f"s{word}" for word in words))
            references.append(" ".join(f"good{word}" for word in words))
            listed = {}
            while len(listed) < 6:
                wrong = [draw.random() < 0.4 for _ in words]
                pairs = list(zip(words, wrong, strict=True))
                text = " ".join(f"{'bad' if bad else 'good'}{word}" for word, bad in pairs)
                listed[text] = draw.gauss(0, 1.5) - sum(
                    bad != (word % 2 == 0) for word, bad in pairs
                )
            for text, score in sorted(listed.items(), key=lambda entry: -entry[1]):
                nbest.append(f"{line} ||| {text} ||| lm= {score:.4f} ||| {score:.4f}")
        files = {"source": sources, "reference": references, "nbest": nbest}
        return {k: write_lines(self.folder / f"{name}.{k}", lines) for k, lines in files.items()}
