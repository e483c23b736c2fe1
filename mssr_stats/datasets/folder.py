"""Where the bundled files are."""

from pathlib import Path


def data_folder() -> Path:
    """Return the folder inside the package in a wheel, or the one beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "_data" if (package / "_data").is_dir() else package.parent / "datasets"
