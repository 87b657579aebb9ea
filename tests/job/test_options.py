from daskshard.core.declarations import declaration
from daskshard.job.options import descriptions_of


@declaration
class Base:
    """A base.

    Parameters
    ----------
    shared, redeclared
        The base's
        ``words``.
    """

    shared: int = 0
    redeclared: int = 0
    undocumented: int = 0


@declaration
class Derived(Base):
    """A subclass.

    Parameters
    ----------
    shared
        See the base.
    redeclared, undocumented
        Its own.

    Examples
    --------
    >>> Derived().shared
    0
    """

    redeclared: int = 1


def test_an_option_is_described_by_the_class_that_declares_it_if_that_does():
    assert descriptions_of(Derived) == {
        "shared": "The base's `words`.",
        "redeclared": "Its own.",
        "undocumented": "Its own.",
    }
