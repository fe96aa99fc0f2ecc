"""The distributions that setup.py builds, and the checks in scripts/install.py. No test uses the network."""

import itertools
import re
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from scripts import install
from tests.helpers.commands import ROOT, run_command

STARTUP_FILES = {f"fairseq_advreg_startup.{suffix}" for suffix in ("py", "pth", "start")}
PACKAGES = ("fairseq_advreg", "fairseq_advreg_tools")
SOURCE_FILES = {"pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE", *STARTUP_FILES}

# The parts of fairseq-fixed's setup.py that use torch.
MOCK_FAIRSEQ_SETUP = """
from setuptools import Extension, setup
from torch.utils import cpp_extension

extensions = [Extension("required", ["required.cpp"]), cpp_extension.CppExtension("omitted", ["missing.cpp"])]
setup(name="mock", version="1", ext_modules=extensions, cmdclass={"build_ext": cpp_extension.BuildExtension})
"""


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    directory = tmp_path / "check out"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, directory / package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in SOURCE_FILES:
        shutil.copy(ROOT / name, directory)
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture
def recorded_commands(monkeypatch):
    """The arguments and environment of each subprocess that the installer would start."""
    commands = []

    def record_command(*arguments, environment=None):
        commands.append((list(map(str, arguments)), environment))
        if "--wheel-dir" in arguments:
            Path(arguments[arguments.index("--wheel-dir") + 1], "fairseq_fixed.whl").touch()

    monkeypatch.setattr(install, "run_python", record_command)
    monkeypatch.setenv("CXX", "true")  # any executable passes the compiler check
    return commands


def mock_environment(monkeypatch, selected_distribution, installed_versions):
    monkeypatch.setattr(install, "select_fairseq_distribution", lambda *_: selected_distribution)
    monkeypatch.setattr(install, "get_installed_version", installed_versions.get)


def build_distribution(kind):
    """Call the backend's build_`kind` hook in the current directory, and return the archive's path."""
    shutil.rmtree("dist", ignore_errors=True)
    Path("backend.py").write_text(f"from setuptools import build_meta; build_meta.build_{kind}('dist')")
    run_command(Path(sys.executable), "backend.py")
    (archive_path,) = Path("dist").resolve().iterdir()
    return archive_path


def list_wheel_files(wheel_path):
    with zipfile.ZipFile(wheel_path) as wheel:
        return {name for name in wheel.namelist() if ".dist-info/" not in name}


def list_expected_files(checkout):
    paths = (path for package in PACKAGES for path in (checkout / package).rglob("*") if path.is_file())
    return STARTUP_FILES | {path.relative_to(checkout).as_posix() for path in paths}


def test_wheel_omits_modules_deleted_since_previous_build(checkout):
    module_path = checkout / "fairseq_advreg" / "deleted.py"
    module_path.touch()
    assert "fairseq_advreg/deleted.py" in list_wheel_files(build_distribution("wheel"))
    module_path.unlink()
    assert list_wheel_files(build_distribution("wheel")) == list_expected_files(checkout)


def test_source_archive_builds_complete_wheel_without_local_corpora(checkout, tmp_path, monkeypatch):
    (checkout / "data").mkdir()
    (checkout / "data" / "corpus.txt").touch()
    (checkout / "corpus.txt").touch()
    with tarfile.open(build_distribution("sdist")) as archive:
        assert not [name for name in archive.getnames() if name.endswith("corpus.txt")]
        archive.extractall(tmp_path / "source", filter="data")
    monkeypatch.chdir(next((tmp_path / "source").iterdir()))
    assert list_wheel_files(build_distribution("wheel")) == list_expected_files(checkout)


def test_editable_installation_loads_startup_hook_after_checkout_is_deleted(checkout, tmp_path, monkeypatch):
    python = tmp_path / "venv" / "bin" / "python"
    run_command(Path(sys.executable), "-m venv --without-pip", tmp_path / "venv")
    pip = Path(sys.executable), "-m pip --python", python
    run_command(*pip, "install --no-deps --no-index", build_distribution("editable"))
    monkeypatch.chdir(tmp_path)

    assert run_command(python.with_name("fairseq-advreg"), "path", PYTHONPATH="").strip() == str(
        checkout / PACKAGES[0]
    )
    shutil.rmtree(checkout)
    program = "'import sys; print(sys.meta_path[0].__module__)'"
    output = run_command(python, "-c", program, PYTHONPATH="")
    assert "Traceback" not in output
    assert output.splitlines()[-1] == "fairseq_advreg_startup"


def test_selected_fairseq_distribution_matches_dependency_markers():
    lines = re.findall(
        r'^ +"([\w-]*fairseq[^"]*;[^"]*)"', (ROOT / "pyproject.toml").read_text(), re.MULTILINE
    )
    requirements = list(map(Requirement, lines))
    assert {requirement.name for requirement in requirements} == set(install.FAIRSEQ_DISTRIBUTIONS)
    for minor, system, machine in itertools.product(range(10, 17), ("linux", "darwin"), ("x86_64", "arm64")):
        markers = {"python_version": f"3.{minor}", "sys_platform": system, "platform_machine": machine}
        (expected,) = (requirement for requirement in requirements if requirement.marker.evaluate(markers))
        assert install.select_fairseq_distribution((3, minor), system, machine) == expected.name
        assert Requirement(install.read_requirement(expected.name)).specifier == expected.specifier


def test_cpp_extension_stub_builds_only_extensions_without_torch(tmp_path, monkeypatch):
    stub_directory = tmp_path / "stub"
    install.write_torch_stub(stub_directory)
    (tmp_path / "setup.py").write_text(MOCK_FAIRSEQ_SETUP)
    (tmp_path / "required.cpp").touch()
    monkeypatch.chdir(tmp_path)
    if not shutil.which("c++"):
        pytest.skip("requires a C++ compiler")
    run_command(Path(sys.executable), "setup.py build_ext --inplace", PYTHONPATH=str(stub_directory))
    assert [path.name.partition(".")[0] for path in tmp_path.glob("*.so")] == ["required"]


@pytest.mark.parametrize("distribution", install.FAIRSEQ_DISTRIBUTIONS)
def test_installer_unsets_cuda_home_for_pip(distribution, recorded_commands, monkeypatch):
    mock_environment(monkeypatch, distribution, {})
    monkeypatch.setenv("CUDA_HOME", "/usr/local/cuda")
    install.install_project(["test"], editable=True)
    pip_commands = [
        (arguments, environment) for arguments, environment in recorded_commands if "pip" in arguments
    ]
    assert pip_commands[-1][0][-2:] == ["--editable", f"{install.ROOT}[test]"]
    assert not any("CUDA_HOME" in environment for _, environment in pip_commands)


@pytest.mark.parametrize(("version", "build_count"), [(None, 1), ("0.12.3", 1), ("0.12.3.1", 0)])
def test_installer_builds_fairseq_unless_pinned_version_is_installed(
    version, build_count, recorded_commands, monkeypatch
):
    mock_environment(monkeypatch, "fairseq-fixed", {"fairseq-fixed": version})
    install.install_project([], editable=False)
    assert sum("wheel" in arguments for arguments, _ in recorded_commands) == build_count


def test_installer_rejects_conflicting_fairseq_before_installing(recorded_commands, monkeypatch):
    mock_environment(monkeypatch, "fairseq-fixed", {"fairseq": "0.12.3"})
    with pytest.raises(install.InstallationError, match="fairseq is installed, and fairseq-fixed would"):
        install.install_project([], editable=False)
    assert not recorded_commands


def test_installer_rejects_missing_compiler_before_installing(recorded_commands, monkeypatch):
    mock_environment(monkeypatch, "fairseq", {})
    monkeypatch.setenv("CXX", "missing-compiler -pthread")
    with pytest.raises(install.InstallationError, match="missing-compiler was not found"):
        install.install_project([], editable=False)
    assert not recorded_commands


def test_failed_installation_is_not_marked_complete(checkout):
    shutil.copytree(ROOT / "scripts", checkout / "scripts")
    (checkout / "scripts" / "install.py").write_text("raise SystemExit(1)")
    run_command(Path(sys.executable), "-m venv --without-pip .venv")
    marker_path = checkout / ".venv" / "installed"
    marker_path.write_text("previous checksum")
    run_command("bash -c '. scripts/environment.sh'", succeeds=False)
    assert marker_path.read_text() == "previous checksum"
