"""Choosing a method, its dimensions and the clusters from the counts, without labels."""
