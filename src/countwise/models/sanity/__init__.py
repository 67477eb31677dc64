"""Sanity: Poisson counts around log-normal expression, and the distance that follows."""
