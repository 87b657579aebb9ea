"""The place of the brain2text recipe, which isn't written yet."""

brain2text = None
