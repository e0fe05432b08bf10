"""Usage: build_go.py OUTPUT SOURCE... [-- FLAG...]

Builds the first source's package. Sources in other folders are packages that it may import, given a go.mod.
"""

import os
import sys

end = [*sys.argv, "--"].index("--")
output, *sources = sys.argv[1:end]
flags = sys.argv[end + 1 :]
folder = os.path.dirname(os.path.normpath(sources[0]))
beside = [source for source in sources if os.path.dirname(os.path.normpath(source)) == folder]
os.execvp("go", ["go", "build", *flags, "-o", output, *(name for name in beside if not name.endswith("_test.go"))])
