import re
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent


@pytest.mark.parametrize(
    ("page", "printed", "file"),
    [
        ("README.md", "99 left", "myapp-policy"),
        ("docs/limiter.md", "99 left", "usage.saved"),
        ("docs/policy.md", "", "."),
        ("docs/middleware.md", "", "myapp"),
    ],
)
def test_the_manuals_examples_run(page, printed, file, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (PACKAGE / page).read_text(), re.DOTALL)
    program = "".join(blocks).replace("/dev/shm", str(tmp_path))
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert (bool(blocks), output.startswith(printed), (tmp_path / file).exists()) == (True,) * 3
