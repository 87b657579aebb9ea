"""Messages call a user's function by its role."""

import threading

import pytest

from daskshard import DaskshardError
from daskshard.core.user_code.finding import UserCode


def test_a_module_that_fails_to_import_is_named_with_the_role(tmp_path):
    (tmp_path / "broken.py").write_text("1 / 0")
    with pytest.raises(DaskshardError, match=r"Importing the reader broken:read failed .* line 1"):
        _ = UserCode.of_name("broken:read", str(tmp_path), role="reader").resolved


def test_a_function_that_cant_be_sent_is_named_with_the_role():
    lock = threading.Lock()
    with pytest.raises(DaskshardError, match=r"^The reader \S+ can't be sent to workers"):
        _ = UserCode.of_callable(lambda: lock, role="reader").resolved
