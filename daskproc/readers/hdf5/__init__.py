"""HDF5 as a container: following its links, and reading its datasets outside h5py's lock."""
