"""Installing a plugin as its author would, but into a folder and without an index."""

import subprocess
import sys


def python(*arguments, cwd):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(*arguments, cwd):
    return python("-m", "pip", "install", "--no-index", "--no-build-isolation", *arguments, cwd=cwd)


def install(package, project):
    pip("--no-deps", "--target", project.folder / "site", package, cwd=project.folder)
