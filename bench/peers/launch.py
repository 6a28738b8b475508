"""What a peer's process needs in order to run at its best."""

import ctypes.util
import os
import sys
from pathlib import Path


def peer_environment() -> dict[str, str]:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    # conda's PyTorch keeps Sleef in a library of its own, which Inductor does not link. Without it,
    # Inductor's trial of vector code fails, and it silently writes scalar loops.
    sleef = Path(sys.prefix).glob("lib/libsleef.so")
    preloaded = [ctypes.util.find_library("tcmalloc_minimal") or "", *map(str, sleef)]
    return {
        "LD_PRELOAD": " ".join(preloaded),
        "TF_ENABLE_ONEDNN_OPTS": "1",
        "TF_CPP_MIN_LOG_LEVEL": "2",
        # Its default is in /tmp, and filling it takes minutes.
        "TORCHINDUCTOR_CACHE_DIR": str(cache / "spool" / "inductor"),
        **os.environ,
    }
