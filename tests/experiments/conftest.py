"""The experiments are not installed with the package, so they are found from the root."""

import sys

from support import ROOT

sys.path.append(str(ROOT))
