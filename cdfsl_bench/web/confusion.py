"""A result's confusion matrix, as far as a page can show it."""

from dataclasses import dataclass

# A matrix of more classes cannot be read, so only its commonest errors are listed.
MOST_CLASSES = 40
MOST_ERRORS = 10


@dataclass(frozen=True)
class Confusion:
    classes: list[str]
    # By true class: the percent of its queries that each class got. Empty past `MOST_CLASSES`.
    shares: dict[str, list[float]]
    # The true class, the guessed one, the count, and its percent of the true class's queries.
    errors: list[tuple[str, str, int, float]]


def lay_out_confusion(counts: dict[str, dict[str, int]]) -> Confusion:
    classes = sorted({*counts, *(guess for row in counts.values() for guess in row)})
    asked = {name: sum(row.values()) for name, row in counts.items()}
    errors = [
        (name, guess, count, 100 * count / asked[name])
        for name, row in counts.items()
        for guess, count in row.items()
        if guess != name
    ]
    shown = sorted(counts) if len(classes) <= MOST_CLASSES else []
    shares = {name: [100 * counts[name].get(guess, 0) / asked[name] for guess in classes] for name in shown}
    return Confusion(classes, shares, sorted(errors, key=lambda error: -error[3])[:MOST_ERRORS])
