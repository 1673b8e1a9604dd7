"""Sampling frames into MindRecord shards."""
