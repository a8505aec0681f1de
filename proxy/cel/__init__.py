"""CEL, for match conditions and validations: the language, and the workers that run it."""
