"""``python -m hornbeam``."""

import sys

from hornbeam.cli.main import main

sys.exit(main())
