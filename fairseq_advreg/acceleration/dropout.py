"""fairseq's dropout module, on `ops.dropout`."""

from fairseq.modules import FairseqDropout
from torch import Tensor

from fairseq_advreg.ops.dropout import dropout


class BulkDropout(FairseqDropout):
    def forward(self, x: Tensor, inplace: bool = False) -> Tensor:
        if self.training and not inplace:
            return dropout(x, self.p)
        return super().forward(x, inplace)
