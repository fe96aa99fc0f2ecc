"""Install the start-up hook at the top level of site-packages. The metadata is in pyproject.toml."""

import shutil
from pathlib import Path
from typing import Any

from setuptools import setup
from setuptools.command.build_py import build_py

STARTUP_FILES = ("fairseq_advreg_startup.py", "fairseq_advreg_startup.pth", "fairseq_advreg_startup.start")


class BuildWithStartupHook(build_py):
    """Add STARTUP_FILES to regular and editable wheels.

    An editable installation gets copies too: Python imports the hook at every start, so a reference to the
    checkout would break the environment when the checkout is moved or deleted.
    """

    def run(self) -> None:
        if self.editable_mode:
            # An editable wheel omits build_lib. Its NAME.data/purelib is installed into site-packages.
            install_command: Any = self.get_finalized_command("install")
            output_directory = Path(install_command.install_data).with_name("purelib")
        else:
            output_directory = Path(self.build_lib)
            # setuptools reuses build_lib, so modules deleted from the checkout would remain in the wheel.
            for package in self.packages:
                shutil.rmtree(output_directory / package.partition(".")[0], ignore_errors=True)
        super().run()
        output_directory.mkdir(parents=True, exist_ok=True)
        for name in STARTUP_FILES:
            shutil.copyfile(name, output_directory / name)


setup(cmdclass={"build_py": BuildWithStartupHook})
