"""`python -m tcbench`."""

import os
import sys

if __name__ == "__main__":
    # -m prepends the working directory to sys.path, where the user's modules would shadow libraries.
    if not sys.flags.safe_path and not __file__.startswith(f"{sys.path[0]}{os.sep}tcbench{os.sep}"):
        sys.path.append(sys.path.pop(0))

    from tcbench.cli.main import main

    sys.exit(main())
