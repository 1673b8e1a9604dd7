"""Savu's process lists, as pipelines. What Savu's plugins do is as of its commit 0dad8303."""
