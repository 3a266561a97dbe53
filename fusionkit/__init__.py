"""Late fusion: one better prediction from several classifiers, with evidence that it is better.

The public names are listed in ``__init__.pyi``. Each loads on first use, so that importing this
package imports neither scikit-learn nor numba.
"""

import lazy_loader

from fusionkit.version import __version__ as __version__

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
