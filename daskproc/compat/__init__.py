"""What daskproc needs of Dask and `distributed` beyond their documented interfaces.

When a new release of either breaks daskproc, look here first.
"""
