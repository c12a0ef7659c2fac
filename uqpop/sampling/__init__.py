"""Weighted samples, and the samplers that make them. All of it works on normal scores."""
