"""Fit the network to labelled sections."""
