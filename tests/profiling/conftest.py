import pytest

import ipygpu


@pytest.fixture
def load(tmp_path):
    def load(content, name="capture"):
        (tmp_path / name).write_bytes(content)
        return ipygpu.load_profile(tmp_path / name)

    return load
