"""`fairseq-advreg train`: from sentence pairs to a model directory, through fairseq-train."""
