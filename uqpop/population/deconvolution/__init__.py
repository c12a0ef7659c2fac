"""Deconvolve: the law of one more individual, from fits that each have their own uncertainty."""
