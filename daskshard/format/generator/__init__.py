"""The folders of the Smart Pixels `OptimizedDataGenerator`, and their `metadata.json`.

Such a folder has one file for each batch, with the tensors X and y. Below the recipes, only this
package knows that: the rest asks `descriptions`.
"""

from daskshard.format.generator.folders import SHARD_NAMES

__all__ = ["SHARD_NAMES"]
