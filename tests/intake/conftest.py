import pytest

from jobtail.config import load_config
from tests.support.stepping import Stepper


@pytest.fixture
async def stepping(tmp_path):
    """Makes a stepped source from the keys of its table."""
    made = []

    def make(keys, **limits):
        (tmp_path / "config.toml").write_text(f"[[source]]\n{keys}\n")
        made.append(Stepper(tmp_path / "state", load_config(tmp_path / "config.toml").sources[0], **limits))
        return made[-1]

    yield make
    for stepper in made:
        await stepper.close()
