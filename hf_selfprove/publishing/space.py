"""A folder for a Hugging Face Space, which serves a prover's page."""

import shutil
from importlib.metadata import distribution
from pathlib import Path

import yaml
from packaging.requirements import Requirement

from hf_selfprove.config.metadata import Metadata
from hf_selfprove.errors import SelfProveError
from hf_selfprove.hub import locate_model
from hf_selfprove.models.loading import load_tokenizer
from hf_selfprove.proofs.system import chosen_parameters
from hf_selfprove.publishing.cards import Listing
from hf_selfprove.publishing.export import export
from hf_selfprove.systems import origin_of, plugins
from hf_selfprove.writing import whole_folder

_GRADIO = "6.34.0"  # the tested one; a Space has to name a version
_APP = """from pathlib import Path

from hf_selfprove import make_demo

here = Path(__file__).parent
make_demo(here / "model", system={system}, parameters={parameters!r}).launch()
"""


def export_space(
    name: str, target: Path, listing: Listing, merge: bool, revision: str | None, system_file: str | None
) -> None:
    """It carries a copy of this package, which a Space could not install by name."""
    with whole_folder(target) as draft:
        metadata = Metadata.of(load_tokenizer(locate_model(name, revision, weights=False)))
        system, package = metadata.build_system(), distribution("hf_selfprove")
        origin, named = origin_of(type(system)), repr(system.name)
        needs = [str(each) for each in map(Requirement, package.requires or ()) if not each.marker]
        if system_file and plugins.is_file_name(system_file):
            source = Path(system_file).expanduser()
            (draft / "system").mkdir()
            shutil.copyfile(source, draft / "system" / source.name)
            named = f'here / "system" / {source.name!r}'
        elif "package" not in origin:
            raise SelfProveError("A Space needs the verifier's code. Name its file with `system=`.")
        elif origin["package"] != "hf_selfprove":
            needs.append(f"{origin['package']}=={origin['version']}")
        export(name, draft / "model", listing, merge, revision)
        skipped = shutil.ignore_patterns("__pycache__", "pretrained")
        shutil.copytree(Path(__file__).parents[1], draft / "hf_selfprove", ignore=skipped)
        (record := draft / f"hf_selfprove-{package.version}.dist-info").mkdir()
        (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: hf_selfprove\nVersion: {package.version}\n")
        (draft / "requirements.txt").write_text("\n".join(needs) + "\n")
        (draft / "app.py").write_text(_APP.format(system=named, parameters=chosen_parameters(system) or None), "utf-8")
        header = {"title": f"Self-proving {system.name}", "sdk": "gradio", "sdk_version": _GRADIO}
        header |= {"python_version": "3.12", "app_file": "app.py"} | (
            {"license": listing.license} if listing.license else {}
        )
        about = (
            "A model answers and proves its answer, and an exact verifier checks the proof. `model/` holds its card."
        )
        (draft / "README.md").write_text(f"---\n{yaml.safe_dump(header, sort_keys=False)}---\n\n{about}\n")
