import pytest

from daskproc.errors import ReadError
from daskproc.readers.angles import read_angles

ANGLES = list(enumerate([-1.5, 0.25, 2, 3.75]))


def read(tmp_path, text):
    (tmp_path / "angles.txt").write_bytes(text.encode())
    return read_angles(str(tmp_path / "angles.txt"))


@pytest.mark.parametrize(
    "text",
    [
        "-1.5\n0.25\n2\n3.75\n",
        "\ufeff-1.5\r\n\r\n +0.25 \r\n2.\r\n375e-2",
        "-1.5 0.25\t2  3.75",
        "-1.5,0.25,2,3.75,\n",
        "[-1.5, 0.25,\n 2, 3.75]",
        "-1,5\n0,25\n2\n3,75\n",
        "-1,5;0,25;2;3,75",
        "\N{MINUS SIGN}1.5°\n0.25°\n2 deg\n3.75 degrees\n",
        "# scan 17\n-1.5  # first\n0.25\n2\n3.75\n",
        "Scan 17 of 2024\n\nAngle\n-1.5\n0.25\n2\n3.75\n",
        "0 -1.5\n1 0.25\n2 2\n3 3.75\n",
        '"Frame";"Theta";"Time"\n7;-1,5;9\n8;0,25;3\n;;\n9;2;4\n10;3,75;1\n',
        "file,angle\na_1.tif,-1.5\na_2.tif,0.25\na_3.tif,2\na_4.tif,3.75\n",
        'note,angle,n\nbeam steady,-1.5,1\n"lost, then back",0.25,\n,2,3\nrun #2,3.75,4\n',
        "time,protocol,Theta\n" + "".join(f"2024-01-02 10:00:0{n},7,{a}\n" for n, a in ANGLES),
        "time\tangle_set\tangle\n" + "".join(f"10:00:0{n}\t{n}\t{a}\n" for n, a in ANGLES),
        "Rotation scan\n# n  time  angle (deg)\n" + "".join(f"{n} 1:0{n} {a}\n" for n, a in ANGLES),
        "".join(f"2024-01-02T10:00:0{n}Z;{a};{'ok ' * n}\n" for n, a in ANGLES),
        "| n | angle |\n|---|---|\n" + "".join(f"| {n} | {a} |\n" for n, a in ANGLES),
        "Angle, deg\n-1,5\n0,25\n2,0\n3,75\n",
        "Rotation scan;bone\nExposure;0,1\nn;angle\n-;(deg)\n0;-1,5\n1;0,25\n2;2\n3;3,75\n",
        "Rotation scan\n-1.5\n0.25\n2\n3.75\n",
        "".join(f"frame {n}: angle = {a} deg\n" for n, a in ANGLES),
    ],
)
def test_the_same_angles_however_they_are_written(tmp_path, text):
    assert read(tmp_path, text)[0].tolist() == [-1.5, 0.25, 2, 3.75]


@pytest.mark.parametrize(
    ("heading", "units"), [("angle [rad]", "radians"), ("# Theta (deg)", "degrees"), ("grad", None)]
)
def test_a_heading_gives_the_units(tmp_path, heading, units):
    assert read(tmp_path, f"{heading}\n0\n1\n")[1] == units


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no angles"),
        ("0\n1\n2.O\n3\n", r"line 3 .*'2\.O'"),
        ("0\n1\nnan\n3\n", "line 3"),
        ("angle\nNaN\n1\n2\n", "line 2"),
        ("2.O\n3\n4\n", "line 1"),
        ("frame,angle\n0,1.5-\n1,0.5\n2,1.5\n", "line 2"),
        ("frame,angle\n0,\n1,\n2,\n", "line 2"),
        ("frame,angle\n0,\n1,30.5\n2,61\n", "line 2"),
        ("frame,angle\n0,0,5\n1,1,5\n", "line 2"),
        ("frame\n0\n1\n2\n", "no angles beside them"),
        ("frame,angle\n0,-1.5\n1,\n2,1.5\n", "lacks a value"),
        ("0,0\n1,10\n2,20\n", "one number or two"),
        ("5 9.5\n7 3.5\n9 4.5\n", "several columns"),
    ],
)
def test_doubt_is_an_error(tmp_path, text, message):
    with pytest.raises(ReadError, match=message):
        read(tmp_path, text)
