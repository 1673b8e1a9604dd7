"""Small HDF5 files, written from nested dicts."""

import h5py
import numpy as np

STACK = np.arange(6 * 4 * 5, dtype="u2").reshape(6, 4, 5)
LOST = h5py.ExternalLink("lost.h5", "/data")


def write(path, tree):
    """A dict is a group. The key "@a" is its attribute, and "x@a" an attribute of its member x."""

    def fill(group, members):
        for key, value in members.items():
            name, at, attribute = key.partition("@")
            if at:
                group[name or "."].attrs[attribute] = value
            elif isinstance(value, dict):
                fill(group.require_group(name), value)
            else:
                group[name] = value

    with h5py.File(path, "w") as file:
        fill(file, tree)
    return path


def nx(kind, members=(), **more):
    return {"@NX_class": f"NX{kind}", **dict(members), **more}


def plot(values=STACK, members=(), **more):
    return nx("data", {"@signal": "data", "data": values, **dict(members)}, **more)


def nxtomo(key, values=STACK, **more):
    """Only what the application definition requires, with the key far from the plot."""
    detector = nx("detector", data=values, image_key=key)
    return {
        "entry": nx(
            "entry",
            definition=np.array([b"NXtomo"]),
            instrument=nx("instrument", detector=detector),
            sample=nx("sample", rotation_angle=np.arange(len(values)) * 10.0),
            data=nx("data", data=h5py.SoftLink("/entry/instrument/detector/data")),
            **more,
        )
    }
