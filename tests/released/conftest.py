import shutil

import pytest

from released.outline import RELEASES


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path):
    """A release's folder. The scratch folder, in which `command` runs, starts as a copy of it."""
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    return request.param
