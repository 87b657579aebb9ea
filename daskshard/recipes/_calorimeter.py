"""The place of the calorimeter recipe, which isn't written yet."""

calorimeter = None
