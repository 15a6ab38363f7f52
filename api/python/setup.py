"""What differs between the client alone and the wheel, in which `make wheel` has put the daemon."""

from pathlib import Path

from setuptools import setup

has_daemon = Path(__file__).with_name("calibd").joinpath("bin", "calibd").exists()

setup(
    # PyPI has no such onnxruntime for Python 3.10.
    python_requires=">=3.11" if has_daemon else ">=3.10",
    license_files=["LICENSE", "notices/*"] if has_daemon else [],
    install_requires=["numpy>=1.22", "tqdm>=4.60", *["onnxruntime>=1.24.2"] * has_daemon],
    entry_points={"console_scripts": ["calibd = calibd._program:main"] * has_daemon},
)
