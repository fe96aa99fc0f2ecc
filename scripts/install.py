"""Install this checkout and its dependencies into the environment of the Python that runs this script.

Unlike `pip install .`, this works when CUDA_HOME is set, which makes fairseq-fixed compile CUDA files that
its source archive lacks. It also builds fairseq-fixed without a second copy of torch, by omitting the
extensions that link against torch. The plugin does not use them.
"""

import argparse
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata, util
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FAIRSEQ_DISTRIBUTIONS = ("fairseq", "ve-fairseq", "fairseq-fixed")
EXTRAS = ("pretrained", "test", "lint")
BUILD_REQUIREMENTS = ("setuptools>=77", "cython", "numpy")

# Replaces torch.utils.cpp_extension, the only part of torch that fairseq-fixed's setup.py imports.
CPP_EXTENSION_STUB = """
from setuptools import Extension
from setuptools.command.build_ext import build_ext

class CppExtension(Extension):
    pass

class BuildExtension(build_ext):
    def finalize_options(self):
        extensions = self.distribution.ext_modules
        extensions[:] = [extension for extension in extensions if not isinstance(extension, CppExtension)]
        super().finalize_options()
"""

# Modules that the commands import at each start. They load a small fraction of the installed files.
STARTUP_MODULES = (
    "fairseq_advreg",
    "fairseq_cli.train",
    "fairseq_cli.generate",
    "torch._dynamo",
    "sacremoses",
    "matplotlib.pyplot",
)
PRETRAINED_MODULES = ("transformers.models.auto.tokenization_auto", "transformers.models.bert.modeling_bert")
TEST_MODULES = ("pytest", "xdist.plugin", "hypothesis.strategies")


class InstallationError(Exception):
    """A missing prerequisite or a failed installation step."""


def select_fairseq_distribution(python_version: tuple[int, int], system: str, machine: str) -> str:
    """Return the distribution that the markers in pyproject.toml select. `system` is a `sys.platform`."""
    if python_version < (3, 11):
        return "fairseq"
    if python_version < (3, 13) and (system, machine) == ("linux", "x86_64"):
        return "ve-fairseq"
    return "fairseq-fixed"


def read_requirement(distribution: str) -> str:
    """Return the version constraint on `distribution` in pyproject.toml, as in "torch>=2.6,<2.17"."""
    # Python 3.10 has no tomllib.
    text = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    match = re.search(rf'^\s*"({re.escape(distribution)}[<>=][^;"]*)', text, re.MULTILINE)
    if not match:
        raise InstallationError(f"pyproject.toml has no version constraint on {distribution}")
    return match[1]


def get_installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def check_environment(fairseq_distribution: str) -> None:
    """Raise InstallationError if pip is missing, or if installing would overwrite another fairseq."""
    if util.find_spec("pip") is None:
        raise InstallationError(f"{sys.executable} has no pip. Run `{sys.executable} -m ensurepip` first.")
    for distribution in FAIRSEQ_DISTRIBUTIONS:
        if distribution != fairseq_distribution and get_installed_version(distribution):
            raise InstallationError(
                f"{distribution} is installed, and {fairseq_distribution} would overwrite its files. "
                "Uninstall it, or keep it with the --no-deps commands in docs/installation.md."
            )


def check_compiler() -> None:
    """Raise InstallationError unless the C++ compiler that setuptools will run exists."""
    compiler = shlex.split(os.environ.get("CXX") or sysconfig.get_config_var("CXX") or "c++")[0]
    if sys.platform != "win32" and shutil.which(compiler) is None:
        raise InstallationError(
            f"building fairseq requires a C++ compiler, and {compiler} was not found. Install one or set CXX."
        )


def copy_environment_without(variable_name: str) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name != variable_name}


def run_python(*arguments: str | Path, environment: dict[str, str] | None = None) -> None:
    """Run this interpreter with `arguments`, and raise InstallationError if it fails."""
    command = [sys.executable, *map(str, arguments)]
    if exit_status := subprocess.run(command, env=environment, check=False).returncode:
        raise InstallationError(f"`{shlex.join(command)}` exited with status {exit_status}")


def install_packages(*arguments: str | Path) -> None:
    environment = copy_environment_without("CUDA_HOME")
    run_python("-m", "pip", "install", "--quiet", "--no-compile", *arguments, environment=environment)


def write_torch_stub(output_directory: Path) -> None:
    """Write a `torch` package that contains only CPP_EXTENSION_STUB."""
    utils_directory = output_directory / "torch" / "utils"
    utils_directory.mkdir(parents=True)
    for package_directory in (utils_directory.parent, utils_directory):
        (package_directory / "__init__.py").touch()
    (utils_directory / "cpp_extension.py").write_text(CPP_EXTENSION_STUB, encoding="utf-8")


def build_fairseq_wheel(requirement: str, build_directory: Path) -> Path:
    """Build `requirement` from its unmodified source in a new virtual environment, and return the wheel."""
    stub_directory, build_environment = build_directory / "stub", build_directory / "venv"
    write_torch_stub(stub_directory)
    run_python("-m", "venv", "--without-pip", build_environment)
    pip = ("-m", "pip", "--quiet", "--python", str(build_environment))
    environment = copy_environment_without("CUDA_HOME")
    environment["PYTHONPATH"] = str(stub_directory)
    run_python(*pip, "install", "--no-compile", *BUILD_REQUIREMENTS, environment=environment)
    # From pip's cache, this wheel would be reused by installations that expect all of the extensions.
    options = ("--no-cache-dir", "--no-deps", "--no-build-isolation", "--wheel-dir", str(build_directory))
    run_python(*pip, "wheel", *options, requirement, environment=environment)
    (wheel_path,) = build_directory.glob("*.whl")
    return wheel_path


def compile_startup_modules(extras: list[str]) -> None:
    """Import what the commands import, which writes its bytecode and verifies the installation."""
    modules = list(STARTUP_MODULES)
    if {"pretrained", "test"} & set(extras):
        modules += PRETRAINED_MODULES
    if "test" in extras:
        modules += TEST_MODULES
    environment = copy_environment_without("PYTHONDONTWRITEBYTECODE")
    # With -c, sys.path starts with the current directory, where a checkout would shadow the installed plugin.
    setup_code = "import logging, sys; logging.disable(logging.INFO); sys.path = list(filter(None, sys.path))"
    run_python("-W", "ignore", "-c", f"{setup_code}; import {', '.join(modules)}", environment=environment)


def print_progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def install_project(extras: list[str], editable: bool) -> None:
    distribution = select_fairseq_distribution(sys.version_info[:2], sys.platform, platform.machine())
    check_environment(distribution)
    requirement, installed_version = read_requirement(distribution), get_installed_version(distribution)
    project = f"{ROOT}[{','.join(extras)}]" if extras else str(ROOT)

    with tempfile.TemporaryDirectory(prefix="fairseq-build-") as build_directory:
        wheel_paths = []
        if distribution == "fairseq":
            if installed_version is None:
                check_compiler()
            # Later versions of pip reject the metadata of omegaconf 2.0, which this fairseq requires.
            install_packages("pip<24.1")
        elif distribution == "fairseq-fixed" and requirement != f"{distribution}=={installed_version}":
            if sys.version_info[:2] != (3, 12):  # the only version with published wheels
                check_compiler()
            print_progress(f"Installing torch and building {requirement}")
            with ThreadPoolExecutor(max_workers=1) as executor:
                build = executor.submit(build_fairseq_wheel, requirement, Path(build_directory))
                install_packages(read_requirement("torch"))
                wheel_paths.append(build.result())
        print_progress("Installing fairseq-advreg and its dependencies")
        install_packages(*wheel_paths, *(["--editable"] if editable else []), project)
    print_progress("Compiling bytecode")
    compile_startup_modules(extras)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--extras", nargs="+", choices=EXTRAS, default=[], help="optional dependencies")
    parser.add_argument("--editable", action="store_true", help="import the code from this checkout")
    args = parser.parse_args()
    try:
        install_project(args.extras, args.editable)
    except InstallationError as error:
        sys.exit(f"{parser.prog}: error: {error}")
    print_progress(f"Installed fairseq-advreg into {sys.prefix}")


if __name__ == "__main__":
    main()
