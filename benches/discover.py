"""How well `discover` finds ten known intents on the local model, beside TF-IDF with k-means.

    python benches/discover.py banking77-full.csv STORE

Both get the same 100 queries and the number 10, and are scored on the 50 that `discover` tries its
labels on. The same command resumes, and prints a finished search's figures with no call.
"""

import argparse
from statistics import mean

from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix

import rowpack
from real_model import INTENTS, MODEL, PROMPT, read_queries

ROWS, SEEDS = 100, 10


def purity(truth, found):
    return contingency_matrix(truth, found).max(axis=0).sum() / len(truth)


def scores(truth, found):
    return [of(truth, found) for of in (adjusted_rand_score, normalized_mutual_info_score, purity)]


def clustered(texts, scored, seed):
    words = TfidfVectorizer(stop_words="english", sublinear_tf=True).fit(texts)
    clusters = KMeans(len(INTENTS), n_init=10, random_state=seed).fit(words.transform(texts))
    return clusters.predict(words.transform(scored))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", help="it needs the columns text and label")
    parser.add_argument("store")
    given = parser.parse_args()
    intents = {row["text"]: row["label"] for row in read_queries(given.table)[:ROWS]}
    texts = list(intents)
    found = rowpack.discover(
        {"text": texts}, PROMPT, MODEL, n=len(INTENTS), rounds=2, store=given.store
    )
    print(found, *found.notes, sep="\n")
    scored = found.table["text"].to_pylist()
    truth = [intents[text] for text in scored]
    peers = [scores(truth, clustered(texts, scored, seed)) for seed in range(SEEDS)]

    print(f"\n{len(scored)} rows of {len(set(truth))} intents are scored.")
    print("| Method | Adjusted Rand | Mutual information | Purity |\n|---|--:|--:|--:|")
    own = scores(truth, found.table["label"].to_pylist())
    print("| `discover` |", " | ".join(f"{score:.2f}" for score in own), "|")
    cells = (f"{mean(s):.2f} ({min(s):.2f} to {max(s):.2f})" for s in zip(*peers, strict=True))
    print("| TF-IDF with k-means |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
