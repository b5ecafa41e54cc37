import itertools

import pytest

from shardctl.workers.reproducing.search import MOST_CULPRITS, Search


def search(count, has_effect, width):
    """Return the culprits among `count` numbers, and how many rounds the search took."""
    rounds = []

    def experiment(choices):
        assert len(choices) <= width
        assert all(choice == sorted(choice) for choice in choices)
        rounds.append(choices)
        return list(map(has_effect, choices))

    return Search(experiment, width).culprits(range(count)), len(rounds)


@pytest.mark.parametrize("width", [1, 2, 5])
@pytest.mark.parametrize("size", [1, 2, 3])
def test_the_search_finds_exactly_the_suspects_that_are_needed_together(width, size):
    for culprits in itertools.combinations(range(11), size):
        found, _ = search(11, set(culprits).issubset, width)
        assert found == list(culprits)


@pytest.mark.parametrize(("width", "most_rounds"), [(1, 11), (2, 8), (8, 5)])
def test_one_culprit_among_a_thousand_is_found_in_few_rounds(width, most_rounds):
    for culprit in range(0, 1000, 37):
        found, rounds = search(1000, {culprit}.issubset, width)
        assert found == [culprit]
        assert rounds <= most_rounds


def test_a_suspect_that_undoes_the_effect_does_not_mislead_the_search():
    for early, cleaner, late in itertools.combinations(range(9), 3):

        def has_effect(choice, early=early, cleaner=cleaner, late=late):
            return late in choice or (early in choice and cleaner not in choice)

        assert search(9, has_effect, 2)[0] in ([early], [late])


def test_the_search_gives_up_on_an_effect_that_takes_too_many_culprits():
    assert search(100, lambda choice: len(choice) > MOST_CULPRITS, 2)[0] is None
