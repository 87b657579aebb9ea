"""The place of the aerosol recipe, which isn't written yet."""

aerosol = None
