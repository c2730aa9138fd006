"""Where a model's verifier came from. It is only shown and compared: nothing is imported or installed from it."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field

from hf_selfprove.proofs.system import ProofSystem
from hf_selfprove.systems import origin_of


class Origin(BaseModel):
    """A package and its version, a file's name and its hash, or neither for a class of the trainer's script.

    The patterns keep a model's author from putting other text, such as options for pip, into our messages.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    package: str | None = Field(default=None, pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")
    version: str | None = Field(default=None, pattern=r"^[0-9][A-Za-z0-9.+_-]{0,63}$")
    file: str | None = Field(default=None, pattern=r"^[A-Za-z0-9._-]{1,255}$")
    sha256: str | None = Field(default=None, pattern=r"^[0-9a-f]{64}$")

    @classmethod
    def of(cls, kind: type[ProofSystem]) -> Self:
        return cls(**origin_of(kind))

    @property
    def is_built_in(self) -> bool:
        return self.package == "hf_selfprove"

    def __str__(self) -> str:
        if self.package:
            return f"the package {self.package} {self.version or ''}".rstrip()
        return f"the file {self.file} (SHA-256 {(self.sha256 or '')[:12]})" if self.file else "its trainer's own code"

    @property
    def advice(self) -> str:
        """What someone who lacks the verifier should do."""
        if self.is_built_in:
            return "Upgrade hf_selfprove."
        if self.package:
            pin = f"=={self.version}" if self.version else ""
            return f"If you trust that package, install it: pip install {self.package}{pin}"
        return f"Get that code, read it, and name {self.file or 'it'} with `system=`."
