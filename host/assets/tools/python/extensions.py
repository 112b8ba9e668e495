"""Native extensions that a plugin can have: wheels built for WASI, and those that are compiled here from Rust."""

import os
import re
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from commands import BuildError, note, run

SUFFIX = ".cpython-314-wasm32-wasi.so"
_TARGET = "wasm32-wasip2"
_PIP_DOWNLOAD = (sys.executable, "-I", "-m", "pip", "download", "--quiet", "--no-deps", "--ignore-requires-python")
_INTERPRETER = """implementation=CPython
version=3.14
shared=true
abi3=false
pointer_width=32
suppress_build_script_link_lines=true
"""


def is_wasi_wheel(path: Path) -> bool:
    return path.suffix == ".whl" and "wasi" in path.stem.rpartition("-")[2]


def download_wheel(requirement: str, folder: Path) -> bool:
    """Whether the index has a wheel that is pure or for WASI. The newest one is then in the folder."""
    platforms = [f"--platform={name}" for name in ("wasi_0_0_0_wasm32", "wasm32_wasi", "wasm32_wasip2")]
    try:
        run(*_PIP_DOWNLOAD, "--only-binary=:all:", "--python-version=3.14", *platforms, "--dest", folder, requirement)
    except BuildError:
        return False
    return True


def compile_rust(pin: str, module: str, cache: Path) -> Path:
    """The extension module of a package that is made with PyO3, as a shared library for WASI."""
    library = cache / f"{pin.replace('==', '-')}-{module}{SUFFIX}"
    if library.exists():
        return library
    if shutil.which("cargo") is None:
        raise BuildError("it is written in Rust, and with cargo on PATH it would be compiled")
    libraries = Path(run("rustc", "--print", "target-libdir", "--target", _TARGET).strip())
    if not libraries.is_dir():
        raise BuildError(f"it is written in Rust, and after `rustup target add {_TARGET}` it would be compiled")
    note(f"Compiling {pin} from Rust, which takes minutes and is done once")
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as folder:
        scratch = Path(folder)
        try:
            archive = _compile(_download_source(pin, scratch), scratch)
            _link(archive, module, scratch / "library.so")
        except BuildError as error:
            raise BuildError("it does not compile for WASI:\n" + "\n".join(str(error).splitlines()[-15:])) from None
        (scratch / "library.so").replace(library)
    return library


def _download_source(pin: str, scratch: Path) -> Path:
    """Returns the crate's manifest."""
    run(*_PIP_DOWNLOAD, f"--no-binary={pin.partition('==')[0]}", "--dest", scratch, pin)
    with tarfile.open(next(scratch.glob("*.tar.gz"))) as source:
        source.extractall(scratch / "source", filter="data")
    root = next((scratch / "source").iterdir())
    named = re.search(r"""^manifest-path\s*=\s*["'](.+?)["']""", (root / "pyproject.toml").read_text(), re.MULTILINE)
    return root / (named[1] if named else "Cargo.toml")


def _compile(manifest: Path, scratch: Path) -> Path:
    (scratch / "interpreter").write_text(_INTERPRETER)
    environment = os.environ | {
        "PYO3_CONFIG_FILE": str(scratch / "interpreter"),
        "PYO3_PYTHON": sys.executable,
        "RUSTFLAGS": "-C relocation-model=pic",
        # The linker drops what is not used, in a fraction of the time.
        "CARGO_PROFILE_RELEASE_LTO": "false",
        "CARGO_PROFILE_RELEASE_CODEGEN_UNITS": "16",
        "CARGO_PROFILE_RELEASE_OPT_LEVEL": "s",
    }
    cargo = ["cargo"]
    locked = manifest.with_name("Cargo.lock")
    releases = locked.read_text() if locked.exists() else ""
    if 'name = "libc"' in releases:
        # PyO3 needs types of WASI that the locked release may lack, since nobody has built it for this target.
        run("cargo", "update", "--manifest-path", manifest, "libc")
    if re.search(r'name = "pyo3"\nversion = "0\.2[0-6]\.', releases):
        # These releases use a module of the standard library that is unstable on this target.
        environment["RUSTC_BOOTSTRAP"] = "1"
        flags = """profile.release.package.pyo3.rustflags=['-Zcrate-attr=cfg_attr(target_env="p2",feature(wasip2))']"""
        cargo += ["-Zprofile-rustflags", "--config", flags]
    options = ("--release", "--lib", "--crate-type=staticlib", f"--target={_TARGET}", "--manifest-path", manifest)
    run(*cargo, "rustc", *options, "--target-dir", scratch / "target", environment=environment)
    return next((scratch / "target" / _TARGET / "release").glob("*.a"))


def _link(archive: Path, module: str, output: Path) -> None:
    """Python's functions and libc's stay undefined, and componentize-py links them to its own."""
    linker = Path(run("rustc", "--print", "target-libdir").strip()).parent / "bin" / "rust-lld"
    entry = f"--export=PyInit_{module.rpartition('.')[2]}"
    options = ("--shared", "--experimental-pic", "--unresolved-symbols=import-dynamic", "--no-export-dynamic")
    run(linker, "-flavor", "wasm", *options, "--strip-debug", entry, archive, "-o", output)
