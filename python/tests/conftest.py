import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    """So that no test's data depends on the tests before it."""
    torch.manual_seed(0)
