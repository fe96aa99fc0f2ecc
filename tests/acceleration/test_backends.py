import torch

import fairseq_advreg  # noqa: F401


def test_plugin_disables_only_cudnn_attention():
    backends = torch.backends.cuda
    assert not backends.cudnn_sdp_enabled()
    assert backends.flash_sdp_enabled()
    assert backends.mem_efficient_sdp_enabled()
