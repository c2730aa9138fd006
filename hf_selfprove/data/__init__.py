"""Inputs, transcripts and users' files. Nothing here runs a model."""
