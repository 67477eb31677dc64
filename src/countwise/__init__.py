"""Single-cell RNA-seq counts to embedding, clusters, markers and a report.

Names load on first use, from the list in `__init__.pyi`, so that importing is quick.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
