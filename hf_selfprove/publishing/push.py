"""Publishing a clean folder on the Hub."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import HfApi, constants, get_token
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from hf_selfprove.config.recipe import HubSection
from hf_selfprove.config.saved import DatasetFile
from hf_selfprove.errors import SelfProveError, first_line
from hf_selfprove.hub import explained
from hf_selfprove.publishing.cards import CARD, Listing, parsed_card
from hf_selfprove.publishing.export import export
from hf_selfprove.systems import Source

# If an earlier push had left these files, they would be loaded in place of the new files, or describe another model.
_STALE = [
    *("config.json", "generation_config.json", "adapter_config.json", "adapter_model.safetensors"),
    *("model.safetensors", "model.safetensors.index.json", "model-?????-of-?????.safetensors"),
    *("chat_template.jinja", "tokenizer/chat_template.jinja", "training.json", "evaluation.json", "study.json"),
]
_SHOWN = 2000  # characters of the Hub's reason for a refusal


class Pushed(NamedTuple):
    url: str
    sizes: dict[str, int]


def _check_destination(hub: HubSection, needs_login: bool) -> None:
    for repo in hub.repo_id, *(name.removeprefix("datasets/") for name in hub.related):
        try:
            validate_repo_id(repo)
        except HFValidationError as error:
            raise SelfProveError(f"Bad repository id: {first_line(error)}.") from None
        if "/" not in repo:
            raise SelfProveError(f"The repository id {repo!r} lacks its namespace. Write it as you/{repo}.")
    if needs_login and not get_token():
        raise SelfProveError("Pushing needs a token that may write. Log in with `hf auth login`, or set HF_TOKEN.")


def check_login(hub: HubSection, output: Path | None = None, token: str | None = None) -> None:
    """Ask the Hub, before a long training, whether it takes the token, the licence, and any card in `output`."""
    _check_destination(hub, not token)
    with explained(f"Cannot push {hub.repo_id} to the Hub"):
        HfApi(token=token).whoami()  # the Hub limits this call strictly, so `push` does not make it
        _check_card(output, hub, "model")


def _check_card(folder: Path | None, hub: HubSection, kind: str) -> None:
    try:
        parsed_card(folder, hub.license).validate(kind)
    except ValueError as error:  # the Hub's own words, which list the values that it takes
        cause = " ".join(str(error).replace("- Error:", "").split()).rstrip(".")[:_SHOWN]
        raise SelfProveError(
            f"The Hub refuses the card of {hub.repo_id}: {cause}. Correct the licence, or the YAML in {CARD}."
        ) from None


def push(
    name: str,
    hub: HubSection,
    dry_run: bool = False,
    token: str | None = None,
    message: str | None = None,
    system: Source | None = None,
) -> Pushed:
    """Export `name`, and upload that. The source is only read, so after any failure the same call can be repeated."""
    _check_destination(hub, not (dry_run or token))
    with tempfile.TemporaryDirectory(prefix="selfprove-") as scratch:
        folder = Path(scratch, "upload")
        export(name, folder, Listing(hub.repo_id, hub.revision, hub.license, hub.related), hub.merge, system=system)
        kind = "dataset" if DatasetFile.is_in(folder) else "model"
        if not dry_run:
            with explained(f"Cannot push {hub.repo_id} to the Hub", f" {name} is unchanged."):
                _upload(HfApi(token=token), folder, kind, hub, message)
        files = sorted(path for path in folder.rglob("*") if path.is_file())
        sizes = {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}
    page = f"{constants.ENDPOINT}/{'datasets/' * (kind == 'dataset')}{hub.repo_id}"
    return Pushed(f"{page}/tree/{hub.revision}" if hub.revision else page, sizes)


def _upload(api: HfApi, folder: Path, kind: str, hub: HubSection, message: str | None) -> None:
    _check_card(folder, hub, kind)  # before a repository is made, which would stay empty
    repo = {"repo_id": hub.repo_id, "repo_type": kind}
    api.create_repo(**repo, private=hub.private or None, exist_ok=True)
    # The Hub ignores `private` for a repository that exists.
    if hub.private and not api.repo_info(**repo).private:
        raise SelfProveError(f"{hub.repo_id} exists and is public. Make it private on the Hub, or choose another name.")
    if hub.revision:
        api.create_branch(**repo, branch=hub.revision, exist_ok=True)
    message = message or f"Publish the {kind} with hf_selfprove"
    api.upload_folder(**repo, folder_path=folder, revision=hub.revision, commit_message=message, delete_patterns=_STALE)
