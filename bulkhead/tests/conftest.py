import pytest

import sample_policy
from bulkhead_policy import storage


@pytest.fixture
def saved(tmp_path):
    """Saves the sample policy, with any tables replaced, and returns its path."""

    def save(**tables):
        storage.save(sample_policy.sample(**tables), tmp_path / "my policy.json")
        return tmp_path / "my policy.json"

    return save
