"""Where scripts/test puts the things that the tests run."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
HUTCHD = Path(os.environ.get("HUTCHD", ROOT / "build/bin/hutchd")).absolute()
OLDEST_SDK_PYTHON = ROOT / "build/venvs/oldest-sdk/bin/python"
NAMED_SDK_PYTHON = ROOT / "build/venvs/named-sdk/bin/python"
OPENAI_AGENTS_PYTHON = ROOT / "build/venvs/openai-agents/bin/python"
JUPYTER_PYTHON = ROOT / "build/venvs/jupyter/bin/python"
PROMTOOL = ROOT / "build/tools/promtool"
DOCKER_REGISTRY = ROOT / "build/tools/docker-registry"
BUSYBOX = ROOT / "build/tools/busybox"
READY_MADE_STATE = ROOT / "build/ready-made"
OFFICE_STATE = ROOT / "build/office"
R_STATE = ROOT / "build/r"
PROGRAMS = ROOT / "tests/e2e/programs"
REAL_DEBS = ROOT / "build/tools/debs"
