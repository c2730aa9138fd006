"""A folder for a Hugging Face Space, which serves a prover's page.

It is a Docker Space. Into a Gradio Space the Hub installs `gradio[mcp]`, which needs an older pydantic than we do.
"""

import logging
import shutil
import sys
from importlib.metadata import requires, version
from pathlib import Path

import yaml
from packaging.requirements import Requirement

from hf_selfprove.config.metadata import Metadata
from hf_selfprove.config.verifiers import described_system
from hf_selfprove.errors import SelfProveError
from hf_selfprove.hub import locate_model
from hf_selfprove.models.loading import load_tokenizer
from hf_selfprove.proofs.system import chosen_parameters
from hf_selfprove.publishing.cards import Listing
from hf_selfprove.publishing.export import export
from hf_selfprove.systems import origin_of, plugins
from hf_selfprove.systems.imports import local_imports
from hf_selfprove.writing import whole_folder

logger = logging.getLogger(__name__)

_PORT = 7860
_DOCKERFILE = f"""FROM python:{sys.version_info.major}.{sys.version_info.minor}-slim

COPY requirements.txt /tmp/
RUN pip install --no-cache-dir --requirement /tmp/requirements.txt

# The Hub runs the container as user 1000, who needs a home for caches.
RUN useradd --create-home --uid 1000 prover
USER prover
WORKDIR /home/prover/space
COPY --chown=prover . .

ENV HOME=/home/prover GRADIO_SERVER_NAME=0.0.0.0 GRADIO_SERVER_PORT={_PORT}
CMD ["python", "app.py"]
"""
_ABOUT = "A model answers and proves its answer, and an exact verifier checks the proof. `model/` holds its card."
_APP = """from pathlib import Path

from hf_selfprove import make_demo

here = Path(__file__).parent
make_demo(here / "model", system={system}, parameters={parameters!r}).launch(footer_links=[], ssr_mode=False)
"""


def export_space(
    name: str, target: Path, listing: Listing, merge: bool, revision: str | None, system_file: str | None
) -> None:
    """Write the model, the page, the verifier's code and what builds them into `target`."""
    with whole_folder(target) as draft:
        metadata = Metadata.of(load_tokenizer(locate_model(name, revision, weights=False)))
        system = described_system(metadata, system_file)
        if system is None:
            raise SelfProveError("A Space needs the verifier's code. Name its file with `system=`.")
        origin, named = origin_of(type(system)), repr(system.name)
        needs = _requirements()
        if system_file and plugins.is_file_name(system_file):
            source = Path(system_file).expanduser()
            _copy_system(source, draft / "system")
            named = f'here / "system" / {source.name!r}'
        elif origin["package"] != "hf_selfprove":
            needs.append(f"{origin['package']}=={origin['version']}")
        export(name, draft / "model", listing, merge, revision, system)
        _copy_package(draft)
        (draft / "Dockerfile").write_text(_DOCKERFILE)
        (draft / "requirements.txt").write_text("\n".join(needs) + "\n")
        (draft / "app.py").write_text(_APP.format(system=named, parameters=chosen_parameters(system) or None), "utf-8")
        header = {"title": f"Self-proving {system.name}", "sdk": "docker", "app_port": _PORT}
        if listing.license:
            header["license"] = listing.license
        (draft / "README.md").write_text(f"---\n{yaml.safe_dump(header, sort_keys=False)}---\n\n{_ABOUT}\n")


def _copy_system(source: Path, folder: Path) -> None:
    path = source.resolve()
    imports = {file.relative_to(path.parent).as_posix(): file for file in local_imports(path)}
    for name, file in {source.name: path, **imports}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / name)
    if imports:
        logger.warning("The Space holds what %s imports. Read before you upload: %s.", source.name, ", ".join(imports))


def _requirements() -> list[str]:
    """What this package needs with its extra `demo`, as lines for pip."""
    declared = map(Requirement, requires("hf_selfprove") or ())
    needed = [each for each in declared if not each.marker or each.marker.evaluate({"extra": "demo"})]
    return [str(each).partition(";")[0] for each in needed]


def _copy_package(folder: Path) -> None:
    """A Space cannot install this package by name, so it gets a copy, with the metadata that gives its version."""
    skipped = shutil.ignore_patterns("__pycache__", "pretrained")
    shutil.copytree(Path(__file__).parents[1], folder / "hf_selfprove", ignore=skipped)
    release = version("hf_selfprove")
    record = folder / f"hf_selfprove-{release}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: hf_selfprove\nVersion: {release}\n")
