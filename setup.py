"""Builds the optional compiled modules, and adds the start-up file to wheels. The rest is in setup.cfg."""

import base64
import hashlib
import sys
import zipfile
from glob import glob
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_py import build_py
from setuptools.command.editable_wheel import editable_wheel

PTH = Path(__file__).with_name("pipeinstr.pth")


class BuildPy(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            self.copy_file(str(PTH), str(Path(self.build_lib, PTH.name)))


class EditableWheel(editable_wheel):
    def run(self) -> None:
        super().run()
        wheel = max(Path(self.dist_dir).glob("pipeinstr-*editable*.whl"), key=lambda path: path.stat().st_mtime)
        with zipfile.ZipFile(wheel) as archive:
            members = {info: archive.read(info) for info in archive.infolist()}
        content = PTH.read_bytes()
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        listing = f"{PTH.name},sha256={digest},{len(content)}\n".encode()  # so that uninstalling removes it
        with zipfile.ZipFile(wheel, "w") as archive:
            archive.writestr(PTH.name, content)
            for info, data in members.items():
                archive.writestr(info, listing + data if info.filename.endswith("/RECORD") else data)


# Optional: without a compiler the install goes on, and their Python twins serve.
RECORDER = Extension(
    "pipeinstr.record._core",
    ["pipeinstr/record/_core.c"],
    depends=glob("pipeinstr/record/_core_*.h"),
    optional=True,
)
SAMPLER = Extension(
    "pipeinstr.sampling._sampler",
    ["pipeinstr/sampling/_sampler.c"],
    depends=glob("pipeinstr/sampling/_sampler_*.h"),
    optional=True,
)
# It has no twin: without it, a server that does not handle SIGTERM dies with no report.
SIGTERM = Extension("pipeinstr.launch._sigterm", ["pipeinstr/launch/_sigterm.c"], libraries=["rt"], optional=True)
EXTENSIONS = [RECORDER, SAMPLER, *([SIGTERM] if sys.platform == "linux" else [])]

setup(ext_modules=EXTENSIONS, cmdclass={"build_py": BuildPy, "editable_wheel": EditableWheel})
