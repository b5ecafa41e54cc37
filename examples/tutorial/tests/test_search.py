import time

import pytest

PRODUCTS = ["black tea", "green tea", "cocoa", "coffee", "honey", "milk", "oat milk", "sugar"]


@pytest.mark.parametrize("word", ["tea", "black", "green", "co", "honey", "milk", "oat", "sugar"])
def test_a_word_finds_a_product(word):
    time.sleep(0.25)
    assert any(word in product for product in PRODUCTS)
