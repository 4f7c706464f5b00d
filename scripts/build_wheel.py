"""Builds a wheel of sdk/python that carries the belay binary of one platform.

usage: build_wheel.py VERSION OS/ARCH BINARY LICENCES DIR
"""

import base64
import hashlib
import os
import sys
import time
import tomllib
import zipfile
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent / "sdk" / "python"

# The Linux binaries are static, so they suit any C library.
PLATFORMS = {
    "linux/amd64": ["manylinux_2_17_x86_64", "musllinux_1_1_x86_64"],
    "linux/arm64": ["manylinux_2_17_aarch64", "musllinux_1_1_aarch64"],
    "darwin/arm64": ["macosx_12_0_arm64"],
}


def build(version: str, target: str, binary: Path, licences: Path, out: Path) -> None:
    project = tomllib.loads((SOURCE / "pyproject.toml").read_text())["project"]
    if project["version"] != version:
        sys.exit(f"pyproject.toml says {project['version']} and the binary {version}; make them agree")
    stem = f"{project['name'].replace('-', '_')}-{version}"
    metadata = [
        "Metadata-Version: 2.4",
        f"Name: {project['name']}",
        f"Version: {version}",
        f"Summary: {project['description']}",
        f"Requires-Python: {project['requires-python']}",
        "License-Expression: Apache-2.0",
        "License-File: LICENSE",
    ]
    for extra, needs in project.get("optional-dependencies", {}).items():
        metadata.append(f"Provides-Extra: {extra}")
        metadata += [f'Requires-Dist: {need}; extra == "{extra}"' for need in needs]
    wheel = ["Wheel-Version: 1.0", "Generator: belay", "Root-Is-Purelib: false"]
    wheel += [f"Tag: py3-none-{platform}" for platform in PLATFORMS[target]]

    files = {
        path.relative_to(SOURCE).as_posix(): path.read_bytes()
        for path in sorted((SOURCE / "belay").rglob("*"))
        if path.suffix in (".py", ".typed")
    }
    program = f"{stem}.data/scripts/belay"
    files[program] = binary.read_bytes()
    files[f"{stem}.dist-info/licenses/LICENSE"] = licences.read_bytes()
    files[f"{stem}.dist-info/METADATA"] = lines(metadata)
    files[f"{stem}.dist-info/WHEEL"] = lines(wheel)
    record = f"{stem}.dist-info/RECORD"
    files[record] = lines([f"{name},{digest(data)},{len(data)}" for name, data in files.items()] + [f"{record},,"])

    stamp = time.gmtime(int(os.environ.get("SOURCE_DATE_EPOCH", time.time())))[:6]
    with zipfile.ZipFile(out / f"{stem}-py3-none-{'.'.join(PLATFORMS[target])}.whl", "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name, stamp)
            entry.external_attr = (0o100755 if name == program else 0o100644) << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)


def lines(texts: list[str]) -> bytes:
    return "".join(text + "\n" for text in texts).encode()


def digest(data: bytes) -> str:
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


if __name__ == "__main__":
    if len(sys.argv) != 6:
        sys.exit(__doc__)
    build(sys.argv[1], sys.argv[2], *map(Path, sys.argv[3:]))
