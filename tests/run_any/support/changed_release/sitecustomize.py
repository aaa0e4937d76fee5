"""Makes an installed library look like a release in which one name has changed.

With RENAME=package:name, that name is replaced throughout the package's Python code as it loads.
"""

import os
import re
from importlib.machinery import SourceFileLoader

package, name = os.environ["RENAME"].split(":")
stock_get_code = SourceFileLoader.get_code


def get_code(loader, module):
    if module.startswith(package) or f"site-packages/{package}" in loader.path:
        source, count = re.subn(rf"\b{name}\b", f"{name}_renamed", loader.get_source(module))
        if count:
            return compile(source, loader.path, "exec", dont_inherit=True)
    return stock_get_code(loader, module)


SourceFileLoader.get_code = get_code
