"""`%gpupick`."""

from __future__ import annotations

import json

from IPython.core.error import UsageError
from IPython.core.magic import line_magic, magics_class

from ipygpu import flags
from ipygpu.magics.arguments import parse, takes
from ipygpu.magics.common import Feature


@magics_class
class PickMagics(Feature):
    @takes(flags.PICK)
    @line_magic
    def gpupick(self, line: str) -> None:
        """Choose the freest GPUs, say why, and set CUDA_VISIBLE_DEVICES to them.

        Run it before anything in the kernel uses the GPU. If it can't pick, it changes nothing and the cell fails.
        """
        from ipygpu.picking import this_process
        from ipygpu.picking.request import Request

        options = parse(PickMagics.gpupick, line)
        with self.screen() as screen:
            request = Request.checked(options.count, options.min_free, options.wait, options.timeout)
            result = this_process.pick(request, (lambda page: None) if options.json else screen.progress)
            if options.json:
                print(json.dumps(result.to_dict(), indent=2))
            else:
                screen.show(result._page())
        if result.value is None:
            raise UsageError("No GPU was picked.")
