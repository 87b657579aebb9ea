"""The contenders that hold a source against its library's own read."""

from benchmarks.comparison import Contender, daskshard_command


def beside_plain_read(read, sizes, needs, out, *options):
    """`sizes` are the input that `read` takes, a quarter of it, and one to time the start-up."""
    whole, quarter, tiny = (daskshard_command("build", own, "-o", out, *options) for own in sizes)
    return [
        Contender("the plain read", read, ours=False, needs=needs),
        Contender("the start-up", tiny, needs=needs),
        Contender(
            "a build", whole, against=(["the plain read"],), without="the start-up", needs=needs
        ),
        Contender("a build of a quarter", quarter, needs=needs),
    ]
