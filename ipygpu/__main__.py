import sys

from ipygpu.cli import main

sys.exit(main())
