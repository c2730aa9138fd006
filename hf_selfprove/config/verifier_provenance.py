"""Where a model's verifier came from. It is only shown and compared: nothing is imported or installed from it."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field

from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.systems import origin_of

_Path = Annotated[str, Field(pattern=r"^[A-Za-z0-9._/-]+$", max_length=1000)]
_Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
_LISTED = 8  # imported files


class Origin(BaseModel):
    """A package and its version, a file's name and its hash, or neither for a class of the trainer's script.

    The patterns keep a model's author from putting other text, such as options for pip, into our messages.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    package: str | None = Field(default=None, pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")
    version: str | None = Field(default=None, pattern=r"^[0-9][A-Za-z0-9.+_-]{0,63}$")
    file: str | None = Field(default=None, pattern=r"^[A-Za-z0-9._-]{1,255}$")
    sha256: _Digest | None = None
    imports: dict[_Path, _Digest] = Field(default={}, exclude_if=lambda files: not files)
    """The hashes of what the file imports from its own folder. Release 0.2.0 recorded none."""

    @classmethod
    def of(cls, kind: type[ProofSystem]) -> Self:
        return cls(**origin_of(kind))

    @property
    def is_built_in(self) -> bool:
        return self.package == "hf_selfprove"

    def matches(self, recorded: "Origin") -> bool:
        """Whether this is the recorded code, as far as the record can tell."""
        return recorded in (self, self.model_copy(update={"imports": {}}))

    def __str__(self) -> str:
        if self.package:
            return f"the package {self.package} {self.version or ''}".rstrip()
        if not self.file:
            return "its trainer's own code"
        imports = [f"{name} (SHA-256 {digest[:12]})" for name, digest in self.imports.items()]
        if len(imports) > _LISTED:
            imports[_LISTED:] = [f"and {len(imports) - _LISTED} more"]
        text = f"the file {self.file} (SHA-256 {(self.sha256 or '')[:12]})"
        return f"{text}, which imports {', '.join(imports)}" if imports else text

    @property
    def advice(self) -> str:
        """What someone who lacks the verifier should do."""
        if self.is_built_in:
            return "Upgrade hf_selfprove."
        if self.package:
            pin = f"=={self.version}" if self.version else ""
            return f"If you trust that package, install it: pip install {self.package}{pin}"
        return f"Get that code, read it, and name {self.file or 'it'} with `system=`."
