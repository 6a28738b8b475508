"""What a peer's process needs in order to run at its best."""

import ctypes.util
import os
from pathlib import Path


def peer_environment() -> dict[str, str]:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return {
        "LD_PRELOAD": ctypes.util.find_library("tcmalloc_minimal") or "",
        "TF_ENABLE_ONEDNN_OPTS": "1",
        "TF_CPP_MIN_LOG_LEVEL": "2",
        # Its default is in /tmp, and filling it takes minutes.
        "TORCHINDUCTOR_CACHE_DIR": str(cache / "spool" / "inductor"),
        **os.environ,
    }
