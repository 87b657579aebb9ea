"""The place of the radioml recipe, which isn't written yet."""

radioml = None
