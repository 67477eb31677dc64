"""The ways of treating counts. `registry.METHODS` lists them; each family has a module."""
