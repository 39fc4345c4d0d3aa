import sys

from pipeinstr.cli import main

sys.exit(main())
