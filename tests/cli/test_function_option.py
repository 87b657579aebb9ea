import shlex

import pytest

from daskshard.cli.function_option import flag_for


@pytest.mark.parametrize(
    ("function", "word"),
    [
        ("cleaning:fix", "cleaning:fix"),
        ("__main__:<lambda>", "__main__:<lambda>=MODULE:NAME"),
        ("a:it's $HOME", "a:it's $HOME=MODULE:NAME"),
    ],
)
def test_the_suggested_flag_is_one_word_for_a_shell(function, word):
    assert shlex.split(flag_for(function)) == ["--function", word]
