"""Adds `hushgram_common`, which lies beside this folder in a checkout, and inside it in an sdist.

Both packages go in whole. Their files are then the same as the whole distribution's, so the two
can be installed over each other.
"""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class AddCommon(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if (common := Path(self.root).parent / "common/hushgram_common").is_dir():
            build_data["force_include"][str(common)] = "hushgram_common"
