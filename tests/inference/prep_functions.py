"""A user's step, in a module that imports nothing."""


def doubled(batch):
    return {**batch, "twice": 2 * batch["plain"]}
