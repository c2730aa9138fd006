from hf_selfprove.publishing.state import DECODINGS, Setting, summarise  # noqa: F401
