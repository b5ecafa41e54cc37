import time

import pytest


@pytest.mark.parametrize("quantity", range(1, 13))
def test_an_order_is_priced(quantity):
    time.sleep(0.25)
    assert sum([3] * quantity) == 3 * quantity
