"""Installing a plugin as its author would, but into a folder and without an index."""

from tests.fork_server import run_python


def python(*arguments, cwd):
    done = run_python(*arguments, cwd=cwd, fork=arguments[:2] == ("-m", "pytest"))
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(*arguments, cwd):
    return python("-m", "pip", "install", "--no-index", "--no-build-isolation", *arguments, cwd=cwd)


def install(package, project):
    pip("--no-deps", "--target", project.folder / "site", package, cwd=project.folder)
